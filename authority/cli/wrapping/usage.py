"""The options of `guard` and `lease`.

These two use argparse, and the other commands Typer. A crontab line pays for its start on every run, and Typer would
add a third to that.
"""

from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter

SUMMARIES = {
    "guard": "Run a command never early and at most once, however often and wherever it is triggered.",
    "lease": "Run a command while holding a named lease: flock across hosts, with a fencing token.",
}
_EPILOGS = {
    "guard": """It exits with the command's status. If that was not run, it exits 0 for a
duplicate, and 75 for any other refusal.

Example: clockfence guard digest --cron "0 9 * * *" --zone Europe/Berlin -- ./send-digest""",
    "lease": """It exits with the command's status, or 75 if that was not run.

Example: clockfence lease migrations --wait 10m -- ./manage.py migrate""",
}


def parse(wrapper: str, arguments: list[str]) -> Namespace:
    """Exits with 2 on bad usage. Only `--` can tell the command's options from ours, so it is required."""
    parser = _parser(wrapper)
    split = arguments.index("--") if "--" in arguments else len(arguments)
    parsed, unknown = parser.parse_known_args(arguments[:split])
    parsed.command = arguments[split + 1 :]
    if not parsed.command:
        parser.error("the COMMAND is missing: put -- before it")
    if unknown:
        parser.error(f"{unknown[0]!r} is no option. Give one NAME, and put the COMMAND after --")
    return parsed


def _parser(wrapper: str) -> ArgumentParser:
    parser = ArgumentParser(
        f"clockfence {wrapper}",
        usage="%(prog)s NAME [OPTIONS] -- COMMAND...",
        description=SUMMARIES[wrapper],
        epilog=_EPILOGS[wrapper],
        formatter_class=RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("name", metavar="NAME", help="Callers with the same name exclude each other.")
    if wrapper == "guard":
        add("--cron", metavar="EXPR", help="Run once for each boundary, and expect a trigger for each.")
        add("--zone", metavar="ZONE", help="For --cron (default: UTC), or a --due with no offset.")
        add("--due", metavar="INSTANT", help="Run once, and not before this.")
        add("--expires-in", metavar="DURATION", help="Do not start later than this after it is due.")
        add("--key", metavar="KEY", help="Runs with one key never overlap.")
        add("--idempotent", action="store_true", help="After a failure or a crash, let the next trigger run it again.")
        add("--wait", metavar="DURATION", default="5s", help="For the due time, the clock or the key. Default: 5s.")
        add("--label", metavar="NAME=VALUE", action="append", help="Repeatable.")
        add("--quiet", action="store_true", help="Say nothing about a duplicate.")
    else:
        add("--wait", metavar="DURATION", help="For its turn. Default: for ever.")
    add("--ttl", metavar="DURATION", default="15s", help="How long the lease outlasts its last renewal. Default: 15s.")
    add = parser.add_argument_group("connection").add_argument
    add("--address", metavar="HOST:PORT", help="Several take commas. Default: $CLOCKFENCE_ADDRESS, or 127.0.0.1:7420.")
    add("--namespace", metavar="NAME", help="Default: $CLOCKFENCE_NAMESPACE, or default.")
    add("--connect-timeout", metavar="DURATION", default="5s", help="How long to look for a leader. Default: 5s.")
    return parser
