"""A real worker process whose handlers fork, block or kill it; and its supervisor."""

import os
import signal

import pytest

from chaos.clock import until
from tests.helpers import cli, connected, reaches
from tests.hosting.programs import run_program, start_worker
from worker_sdk import Retry

pytestmark = pytest.mark.slow

FORKING = """
    import asyncio, multiprocessing, os, signal, subprocess, sys, time
    from concurrent.futures import ProcessPoolExecutor
    from worker_sdk import StaleToken, SyncClient, Worker

    worker = Worker()
    context = multiprocessing.get_context("fork")

    def status(pid):
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    def pool():
        with context.Pool(2) as pool:
            return pool.map(abs, [-1])

    def executor():
        with ProcessPoolExecutor(2, context) as pool:
            return list(pool.map(abs, [-1]))

    def terminated():
        (child := context.Process(target=time.sleep, args=(60,))).start()
        child.terminate()
        child.join()
        return child.exitcode

    def exits():
        return status(os.fork() or sys.exit(7))

    def returns():
        return (pid := os.fork()) and status(pid)

    async def exits_on_the_loop():
        return status(os.fork() or sys.exit(7))

    async def yields_to_the_loop():
        if (pid := os.fork()) == 0:
            await asyncio.sleep(0)
            os._exit(9)
        return status(pid)

    def command():
        return subprocess.run(["true"], preexec_fn=os.setsid).returncode

    @worker.handler("step")
    async def step(run):
        return await run.step("fork", globals()[run.payload])

    @worker.handler("child_calls")
    def child_calls(run):
        if (pid := os.fork()) == 0:
            run.client.enqueue("other", id="from the child")
            try:
                run.effect("pay", lambda permit: os._exit(1))
            except StaleToken:
                sys.exit(5)
        return status(pid)
"""


async def test_a_handler_may_start_processes_in_every_way(stage, client):
    worker = start_worker(stage, FORKING)
    expected = {"pool": [1], "executor": [1], "terminated": -signal.SIGTERM, "exits": 7, "returns": 0, "command": 0}
    expected |= {"exits_on_the_loop": 7, "yields_to_the_loop": 1}
    for way, result in expected.items():
        run = await client.wait((await client.enqueue("step", way)).run_id, timeout=60)
        assert (way, run.result, len(run.claims)) == (way, result, 1)
    assert (await client.wait((await client.enqueue("child_calls")).run_id, timeout=60)).result == 5
    assert await client.get_run("from the child") is not None
    assert worker.exit_code is None
    assert worker.output().count("connected to") == 1


async def test_a_child_that_awaits_does_not_go_on_with_another_runs_effect(stage, client):
    source = """
        import asyncio, os
        from worker_sdk import Worker

        worker, together = Worker(), asyncio.Barrier(2)

        @worker.handler("forks")
        async def forks(run):
            await together.wait()
            if (pid := os.fork()) == 0:
                await asyncio.sleep(0)
            os.waitpid(pid, 0)

        @worker.handler("pays")
        async def pays(run):
            async def pay(permit):
                await together.wait()
                for _ in range(4):  # So one payment is due in the turn of the loop in which the other run forks.
                    with open("paid", "a") as paid:
                        paid.write("x")
                    await asyncio.sleep(0)

            await run.effect("pay", pay)
    """
    worker = start_worker(stage, source)
    for first, second in (("pays", "forks"), ("forks", "pays")):
        waiting = await client.enqueue(first)
        await reaches(client, waiting.run_id, "RUNNING")
        for run_id in ((await client.enqueue(second)).run_id, waiting.run_id):
            assert (await client.wait(run_id, timeout=60)).state == "SUCCEEDED"
    assert (stage.folder / "paid").read_text() == "x" * 8
    assert worker.output().count("cannot await") == 2


async def test_a_child_that_outlives_its_worker_does_not_hide_the_death(stage, client):
    source = """
        import os, signal
        from worker_sdk import Worker

        worker = Worker()
        worker.handler("job")(lambda run: os.fork() or signal.pause())
    """
    worker = start_worker(stage, source)
    child = (await client.wait((await client.enqueue("job")).run_id)).result
    try:
        worker.kill()

        async def is_gone():
            return not (await client.status()).workers

        await until(is_gone, "the authority to see the stream end", within_s=20)
    finally:
        os.kill(child, signal.SIGKILL)


async def test_a_healthy_worker_and_client_leave_standard_error_empty(stage, client):
    printed = await run_program(
        stage,
        """
        import os, signal, subprocess, sys
        from worker_sdk import SyncClient, Worker

        worker = Worker()
        worker.handler("job")(lambda run: run.effect("say", lambda permit: subprocess.run("true").returncode))
        if __name__ == "__main__":
            child = subprocess.Popen([sys.executable, "-m", "authority", "worker", "program:worker", "--processes=1"])
            SyncClient().wait(SyncClient().enqueue("job").run_id)
            child.terminate()
            sys.exit(child.wait())
        """,
    )
    assert "performed" in printed


BLOCKING = """
    import asyncio, ctypes, os, pathlib, time
    from worker_sdk import Worker

    worker = Worker(lease_ttl=2)
    neighbour_started = asyncio.Event()

    def hold_the_gil():
        ctypes.PyDLL(None).sleep(3)

    async def block_the_loop():
        time.sleep(3)

    @worker.handler("culprit")
    async def culprit(run):
        await neighbour_started.wait()
        if run.attempt == 1:
            await asyncio.gather(run.step("parse", globals()[run.payload]))

    @worker.handler("neighbour")
    async def neighbour(run):
        neighbour_started.set()
        if run.attempt == 1:
            await asyncio.Future()
"""


@pytest.mark.parametrize(("how", "named"), [("block_the_loop", "the handler"), ("hold_the_gil", "the step 'parse'")])
async def test_a_blocked_worker_names_the_handler_and_fails_no_neighbour(stage, client, how, named):
    worker = start_worker(stage, BLOCKING)
    await connected(client)
    await client.enqueue("culprit", how, id="culprit")
    await client.enqueue("neighbour", id="neighbour", retry=Retry(max_attempts=1))
    run = await client.wait("neighbour", timeout=60)
    assert run.state == "SUCCEEDED"
    assert "does not count" in run.claims[0].ending
    assert f"{named} of run 'culprit'" in worker.output()
    assert how == "hold_the_gil" or f"in {how}" in worker.output()


SUPERVISED = """
    import asyncio, os, pathlib, threading
    from worker_sdk import Worker

    worker = Worker(lease_ttl=1, concurrency={slots})
    worker.handler("version")(lambda run: "first")
    worker.handler("hangs")(lambda run: threading.Event().wait())

    @worker.handler("poison")
    async def poison(run):
        os._exit(1)

    @worker.handler("slow")
    async def slow(run):
        async def work(permit):
            pathlib.Path(run.id).touch()
            while not pathlib.Path("go").exists():
                await asyncio.sleep(0.02)

        await run.effect("work", work)
"""


async def pids(client, count, without=()):
    async def probe():
        found = {int(one.id.rpartition("/")[0].rpartition(":")[2]) for one in (await client.status()).workers}
        return len(found) == count and found.isdisjoint(without) and found

    return await until(probe, f"{count} workers", within_s=60)


def is_gone(pid):
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rpartition(") ")[2][0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


async def test_a_supervisor_replaces_the_dead_the_frozen_and_the_hung(stage, client):
    supervisor = start_worker(stage, SUPERVISED.format(slots=1), "--processes", "2")
    killed, frozen = await pids(client, 2)
    os.kill(killed, signal.SIGKILL)
    os.kill(frozen, signal.SIGSTOP)
    second = await pids(client, 2, without={killed, frozen})
    await client.enqueue("hangs", timeout=0.3, retry=Retry(max_attempts=1))
    await until(lambda: any(map(is_gone, second)), "the worker with a hung thread to exit")
    for why in ("killed by signal 9", "has not answered", "hung threads"):
        assert why in supervisor.output()
    last = await pids(client, 2)
    supervisor.kill()
    await until(lambda: all(map(is_gone, last)), "the orphans to exit")


async def test_a_signal_to_the_whole_group_drains_every_worker_once(stage, client):
    supervisor = start_worker(stage, SUPERVISED.format(slots=1).replace("ttl=1", "ttl=15"), "--processes", "2")
    workers = await pids(client, 2)
    for id in ("a", "b"):
        await client.enqueue("slow", id=id)
        await until((stage.folder / id).exists)
    for pid in (supervisor.pid, *workers):
        os.kill(pid, signal.SIGTERM)
    await until(lambda: supervisor.output().count("draining 1 runs") == 2)
    (stage.folder / "go").touch()
    await until(lambda: supervisor.exit_code is not None)
    assert (supervisor.exit_code, all(map(is_gone, workers))) == (0, True)
    assert [(await client.get_run(id)).state for id in ("a", "b")] == ["SUCCEEDED"] * 2


async def test_a_workers_commands_are_out_of_reach_of_ctrl_c_and_end_when_it_dies(stage, client):
    source = """
        import subprocess
        from worker_sdk import Worker

        worker = Worker()
        worker.handler("job")(lambda run: subprocess.Popen(["sleep", "100"]).pid)
    """
    supervisor = start_worker(stage, source, "--processes", "1")
    [worker] = await pids(client, 1)
    command = (await client.wait((await client.enqueue("job")).run_id, timeout=60)).result
    assert os.getpgid(command) != os.getpgid(supervisor.pid)
    os.kill(worker, signal.SIGKILL)
    await until(lambda: is_gone(command), "the command to be killed")
    supervisor.terminate()
    await until(lambda: supervisor.exit_code == 0)


async def test_a_run_that_kills_its_worker_fails_and_the_supervisor_goes_on(stage, client):
    supervisor = start_worker(stage, SUPERVISED.format(slots=4), "--processes", "1")
    await client.enqueue("poison", id="poison", retry=Retry(max_attempts=2, max_delay=0.1))
    await reaches(client, "poison", "FAILED")
    assert (await client.wait((await client.enqueue("version")).run_id, timeout=60)).result == "first"
    supervisor.terminate()
    await until(lambda: supervisor.exit_code == 0)


async def test_reload_follows_edits_through_a_syntax_error(stage, client):
    supervisor = start_worker(stage, SUPERVISED.format(slots=4), "--reload")
    first, source = await pids(client, 1), (app := stage.folder / "app.py").read_text()
    app.write_text("def broken(")
    await until(lambda: "Waiting for a file to change" in supervisor.output())
    app.write_text(source.replace('"first"', '"other"'))
    await pids(client, 1, without=first)
    assert (await client.wait((await client.enqueue("version")).run_id, timeout=60)).result == "other"
    supervisor.terminate()
    await until(lambda: supervisor.exit_code == 0)


def test_a_supervisor_whose_workers_cannot_start_exits_with_the_cause(tmp_path):
    done = cli("worker", "absent:worker", "--processes", "2", cwd=tmp_path)
    assert done.returncode == 1
    assert "cannot import absent" in done.stderr
