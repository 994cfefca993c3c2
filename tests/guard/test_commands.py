"""`clockfence guard` and `clockfence lease`, as real processes."""

import os
import re
import signal
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from chaos.clock import until
from chaos.processes import free_port
from chaos.stage import CLOCKFENCE
from tests.guard.shell import all_gone, is_running

TOUCH = ("--", "touch", "ran")
# It prints the ids of its watchdog, itself and a child that ignores SIGTERM and has left the process group.
STUBBORN = ("--", "sh", "-c", """timeout 600 sh -c "trap '' TERM; echo $PPID $$ \\$\\$; exec sleep 600" & wait""")


async def state_is(client, run_id, state):
    async def probe():
        run = await client.get_run(run_id)
        return run and run.state == state

    await until(probe, f"{run_id} to be {state}")


async def test_the_command_runs_once_with_its_streams_and_its_variables(shell, client):
    script = (
        'cat; echo "$CLOCKFENCE_RUN_ID $CLOCKFENCE_FENCING_TOKEN $CLOCKFENCE_IDEMPOTENCY_KEY$GRPC_VERBOSITY $1" >&2'
    )
    arguments = ("guard", "job", "--label", "team=x", "--", "sh", "-c", script, "sh", "--quiet")

    first = await shell.run(*arguments, input="from stdin")
    second = await shell.run(*arguments)

    run = await client.get_run("job")
    [effect] = await client.get_steps("job")
    assert first == (0, "from stdin", f"job {run.token} {effect.idempotency_key} --quiet\n")
    assert (run.state, run.labels) == ("SUCCEEDED", {"team": "x"})
    assert second.status == 0
    assert second.err.startswith("clockfence: not run: the run 'job', which was due at")
    assert await shell.run("guard", "job", "--quiet", *TOUCH) == (0, "", "")


@pytest.mark.slow
async def test_a_failure_is_a_doubt_until_an_operator_resolves_it(shell, client, stage):
    failed = await shell.run("guard", "job", "--", "sh", "-c", "exit 3")
    blocked = await shell.run("guard", "job", "--idempotent", *TOUCH)
    assert failed.status == 3
    assert failed.err.endswith("The run is in doubt. Run: clockfence run explain job\n")
    assert blocked.status == 75
    assert not (stage.folder / "ran").exists()

    await client.resolve("job", "command", performed=False)

    assert await shell.run("guard", "job", *TOUCH) == (0, "", "")
    assert (stage.folder / "ran").exists()


@pytest.mark.slow
async def test_a_command_that_is_resolved_as_performed_has_succeeded(shell, client):
    await shell.run("guard", "job", "--", "false")
    [effect] = await client.get_steps("job")
    assert (await client.resolve("job", "command", performed=True)).state == "SUCCEEDED"
    assert effect.error == "ChildProcessError: the command exited with status 1"
    assert not effect.traceback


@pytest.mark.slow
async def test_the_command_gets_the_environment_that_it_would_have_had(shell, client, stage):
    bare = ("env", "-i", f"CLOCKFENCE_ADDRESS={stage.address}", f"PATH={os.defpath}")
    done = await shell.run("lease", "job", "--", "env", prefix=bare)
    assert {line.partition("=")[0] for line in done.out.split()} == {
        "CLOCKFENCE_ADDRESS",
        "CLOCKFENCE_FENCING_TOKEN",
        "PATH",
    }


@pytest.mark.slow
@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-"])
async def test_a_broken_standard_error_changes_no_status(shell, client, redirection):
    prefix = ("sh", "-c", f'exec "$@" {redirection}', "sh")
    assert await shell.run("guard", "job", "--", "sh", "-c", "exit 7", prefix=prefix) == (7, "", "")
    assert await shell.run("guard", "job", *TOUCH, prefix=prefix) == (75, "", "")


@pytest.mark.slow
async def test_the_lease_is_held_until_what_a_signalled_command_left_has_ended(shell, client):
    tidy = "trap 'echo tidying; read line; exit' TERM; echo started; sleep 600 & wait"
    holder = shell.start("lease", "job", "--", "sh", "-c", 'sh -c "$0"; true', tidy)
    await shell.first_line(holder)
    holder.terminate()
    assert await shell.first_line(holder) == "tidying"
    assert (await shell.run("lease", "job", "--wait", "1s", *TOUCH)).status == 75
    assert (await shell.finish(holder, "done\n")).status == 128 + signal.SIGTERM


@pytest.mark.slow
async def test_a_nested_guards_command_ends_with_the_outer_lease(shell, client):
    outer = shell.start("lease", "outer", "--ttl", "4s", "--", *CLOCKFENCE, "guard", "inner", "--ttl", "1h", *STUBBORN)
    pids = (await shell.first_line(outer)).split()
    outer.send_signal(signal.SIGSTOP)
    async with client.lease("outer"):
        assert not any(map(is_running, pids))


@pytest.mark.slow
async def test_an_idempotent_command_is_tried_again_with_the_same_key(shell, client):
    script = "echo $CLOCKFENCE_IDEMPOTENCY_KEY; exit $0"
    tries = [await shell.run("guard", "job", "--idempotent", "--", "sh", "-c", script, status) for status in "400"]
    assert [one.status for one in tries] == [4, 0, 0]
    assert [one.out for one in tries] == [tries[0].out, tries[0].out, ""]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        (("guard", "job", "--cron", "0 25 * * *", *TOUCH), 2, "hour"),
        (("guard", "job", "--cron", "* * * * *", "--due", "2027-01-01T00:00Z", *TOUCH), 2, "not both"),
        (("guard", "job", "--due", "noon", *TOUCH), 2, "--due"),
        (("guard", "job", "--zone", "Europe/Berlin", *TOUCH), 2, "zone needs"),
        (("guard", "job", "--expires-in", "soon", *TOUCH), 2, "--expires-in"),
        (("guard", "job"), 2, "COMMAND"),
        (("guard", "job", "--", "no-such-program"), 2, "not found"),
        (("guard", "job", "touch", "ran", "--quiet"), 2, "put -- before it"),
        (("guard", "--", "job", "touch", "ran"), 2, "NAME"),
        (("guard", "job", "extra", *TOUCH), 2, "Give one NAME"),
        (("lease", "job", "--ttl", "0", *TOUCH), 2, "TTL"),
        (("lease", "job", "--", "no-such-program"), 2, "not found"),
        (("guard", "job", "--due", "2200-01-01T00:00Z", *TOUCH), 75, "is due at"),
        (("guard", "job", "--due", "2020-01-01T00:00Z", "--expires-in", "1h", *TOUCH), 75, "expired"),
    ],
)
async def test_a_refusal_runs_nothing_and_claims_nothing(shell, client, stage, arguments, status, complaint):
    done = await shell.run(*arguments)
    assert done.status == status
    assert complaint in done.err
    assert not (stage.folder / "ran").exists()
    assert [run async for run in client.get_runs()] == []


@pytest.mark.slow
@pytest.mark.parametrize("wrapper", ["guard", "lease"])
async def test_without_an_authority_nothing_runs(shell, stage, wrapper):
    done = await shell.run(wrapper, "job", "--connect-timeout", "0.3", *TOUCH, address=f"127.0.0.1:{free_port()}")
    assert done.status == 75
    assert "no leader answered" in done.err
    assert not (stage.folder / "ran").exists()


@pytest.mark.slow
async def test_a_script_without_an_interpreter_line_runs_and_gets_our_descriptors(shell, client, stage):
    reader, writer = os.pipe()
    (script := stage.folder / "script").write_text(f"echo $1 > /dev/fd/{writer}\n")
    script.chmod(0o755)
    assert await shell.run("guard", "job", "--", "./script", "héllo", pass_fds=[writer]) == (0, "", "")
    os.close(writer)
    assert os.read(reader, 100).decode() == "héllo\n"
    os.close(reader)


@pytest.mark.slow
@pytest.mark.parametrize("wrapper", ["guard", "lease"])
@pytest.mark.parametrize(("trap", "status"), [("exit 7", 7), ("-", 128 + signal.SIGTERM)])
async def test_a_signal_is_passed_on(shell, client, wrapper, trap, status):
    guard = shell.start(wrapper, "job", "--", "sh", "-c", f"trap '{trap}' TERM; sleep 600 & echo $!; wait")
    child = int(await shell.first_line(guard))
    guard.terminate()
    assert (await shell.finish(guard)).status == status
    assert not is_running(child)


@pytest.mark.slow
async def test_a_signal_during_the_wait_ends_it(shell, client, stage):
    async with client.guard("holder", key="account"):
        guard = shell.start("guard", "job", "--key", "account", "--wait", "10m", *TOUCH)
        await until(lambda: _catches(guard.pid, signal.SIGUSR2), "the guard to start up")
        guard.send_signal(signal.SIGINT)
        assert await shell.finish(guard) == (130, "", "")
    assert await client.get_run("job") is None


def _catches(pid, number):
    mask = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{pid}/status").read_text())[1]
    return int(mask, 16) >> (number - 1) & 1


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "state"), [((), "IN_DOUBT"), (("--idempotent",), "READY")])
@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
async def test_the_whole_command_is_dead_by_the_time_its_lease_lapses(shell, client, fault, flags, state):
    guard = shell.start("guard", "job", "--ttl", "5s", *flags, *STUBBORN)
    _, *command = (await shell.first_line(guard)).split()

    guard.send_signal(fault)
    await state_is(client, "job", state)

    assert not any(map(is_running, command))
    if fault is signal.SIGSTOP:
        guard.send_signal(signal.SIGCONT)
        done = await shell.finish(guard)
        assert done.status == 128 + signal.SIGTERM
        assert "its lease was lost" in done.err


@pytest.mark.slow
@pytest.mark.parametrize("wrapper", ["guard", "lease"])
async def test_a_command_is_stopped_when_the_authority_is_gone(shell, client, stage, wrapper):
    script = "trap 'exit 0' TERM; echo started; sleep 600 & wait"
    guard = shell.start(wrapper, "job", "--ttl", "3s", "--connect-timeout", "2s", "--", "sh", "-c", script)
    await shell.first_line(guard)

    stage.authorities[0].kill()

    done = await shell.finish(guard)
    assert done.status == 128 + signal.SIGTERM
    assert "its lease was lost" in done.err


@pytest.mark.slow
async def test_cancelling_the_run_stops_the_command(shell, client):
    guard = shell.start("guard", "job", "--ttl", "5s", *STUBBORN)
    _, *command = (await shell.first_line(guard)).split()
    await client.cancel_run("job")
    assert (await shell.finish(guard)).status == 128 + signal.SIGTERM
    assert not any(map(is_running, command))


@pytest.mark.slow
async def test_a_killed_watchdog_takes_the_command_with_it(shell, client):
    guard = shell.start("guard", "job", *STUBBORN)
    watchdog, *command = (await shell.first_line(guard)).split()
    os.kill(int(watchdog), signal.SIGKILL)
    assert (await shell.finish(guard)).status == 128 + signal.SIGKILL
    await all_gone(command)
    assert (await client.get_run("job")).state == "IN_DOUBT"


@pytest.mark.slow
async def test_a_command_outlives_its_ttl_and_a_restart_of_the_authority(shell, client, stage):
    guard = shell.start("guard", "job", "--ttl", "12s", "--", "sh", "-c", "echo started; read line")
    await shell.first_line(guard)
    stage.authorities[0].kill()
    stage.authorities[0].start()
    await client.wait(
        (await client.schedule(datetime.now(UTC) + timedelta(seconds=14), "none", expires_in=0.01)).run_id
    )
    assert await shell.finish(guard, "go\n") == (0, "", "")
    assert (await client.get_run("job")).state == "SUCCEEDED"


@pytest.mark.slow
async def test_a_lease_has_one_holder_at_a_time_with_rising_tokens(shell, client, stage):
    script = "mkdir held && echo $CLOCKFENCE_FENCING_TOKEN >> tokens && sleep 0.1 && rmdir held && exit 9"
    holders = [shell.start("lease", "profile", "--", "sh", "-c", script) for _ in range(4)]
    assert [await shell.finish(holder) for holder in holders] == [(9, "", "")] * 4
    tokens = [int(line) for line in (stage.folder / "tokens").read_text().split()]
    assert tokens == sorted(set(tokens))

    async with client.lease("profile"):
        refused = await shell.run("lease", "profile", "--wait", "0", *TOUCH)

    assert refused.status == 75
    assert "was not free" in refused.err
