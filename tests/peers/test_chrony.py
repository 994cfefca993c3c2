import getpass
import shutil

from chaos.processes import Process, free_port


async def test_chronyd_works_as_a_source(either, tmp_path):
    chronyd = shutil.which("chronyd")
    assert chronyd, "put chronyd on PATH, as .ci/run does"
    # free_port holds the port's UDP twin on 127.0.0.1, so chronyd takes it on another loopback address.
    host, port = "127.0.0.2", free_port()
    settings = tmp_path / "chrony.conf"
    settings.write_text(
        f"local stratum 8\nallow 127.0.0.0/8\nbindaddress {host}\nport {port}\n"
        f"cmdport 0\nbindcmdaddress /\npidfile {tmp_path}/chronyd.pid\n"
    )
    # -x: never touch the machine's clock. -4: do not listen on IPv6, which `bindaddress` leaves open.
    argv = [chronyd, "-x", "-d", "-4", "-U", "-u", getpass.getuser(), "-f", str(settings)]
    either.processes.append(Process("chronyd", argv, tmp_path))

    await either.authority("--ntp", f"{host}:{port}")
    client = either.client()
    either.worker("w")
    run = await client.wait((await client.schedule(0.2, "send")).run_id)
    assert (run.state, run.clock.source) == ("SUCCEEDED", "ntp")
    assert either.provider.calls()[0].at_s >= run.not_before.timestamp()
