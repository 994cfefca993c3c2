"""Runs a piece of Python as a process of its own, against a stage's authority."""

import asyncio
import os
import sys
import textwrap

from chaos.processes import Process
from chaos.stage import CLOCKFENCE


def environment(stage):
    inherited = os.pathsep.join(filter(None, [str(stage.folder), os.environ.get("PYTHONPATH")]))
    return {"CLOCKFENCE_ADDRESS": stage.address, "PYTHONPATH": inherited}


async def run_program(stage, source, **env):
    """Returns what it printed. It must succeed, and leave standard error empty."""
    (path := stage.folder / "program.py").write_text(textwrap.dedent(source))
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-W", "ignore::DeprecationWarning", path,
        env=os.environ | environment(stage) | env, stdout=pipe, stderr=pipe,
    )  # fmt: skip
    try:
        printed, complaints = await asyncio.wait_for(child.communicate(), 90)
    finally:
        if child.returncode is None:
            child.kill()
    assert (child.returncode, complaints.decode()) == (0, ""), complaints.decode()
    return printed.decode()


def start_worker(stage, source, *flags):
    """`clockfence worker app:worker`, from the stage's folder."""
    (stage.folder / "app.py").write_text(textwrap.dedent(source))
    return start(stage, "worker", [*CLOCKFENCE, "worker", "app:worker", *flags])


def start(stage, name, argv):
    process = Process(name, ["env", "-C", str(stage.folder), *argv], stage.folder, environment(stage))
    stage.processes.append(process)
    return process
