from authority.cli.main import main

main()
