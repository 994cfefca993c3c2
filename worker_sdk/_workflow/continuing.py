"""`run.continue_as_new`: ends the attempt, and has the run start over without its steps."""

import asyncio
from typing import NoReturn

from worker_sdk._attempt import Stop
from worker_sdk._finish import Finish
from worker_sdk._replay import holds
from worker_sdk._replay.replayer import Replayer
from worker_sdk._replay.turns import Stage
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work

NAME = "continue_as_new"


async def continue_as_new(replayer: Replayer, payload_json: str) -> NoReturn:
    """It takes its turn as an effect does, so a changed handler cannot use it to forget what was performed."""
    call = await replayer.claim(types.STEP_KIND_EFFECT, NAME)
    history = replayer.history

    async def check() -> None:
        skipped = [step.name for step in _unasked_messages(replayer) if step.position in history.completed_at]
        if skipped and call.record is None:
            replayer.hold(holds.for_skipped_messages(NAME, skipped, replayer.handler))

    await replayer.answer(call, check, lambda record: None)
    await replayer.finish()
    replayer.attempt.check()
    replayer.attempt.check_not_halted()
    untold = [work.BeginWait(kind=types.STEP_KIND_MESSAGE, name=name) for name in _untold_messages(replayer)]
    replayer.attempt.stop(Stop(Finish.ENDING_CONTINUED, "the run continues as new", untold, payload_json))
    raise asyncio.CancelledError


def _unasked_messages(replayer: Replayer) -> list[types.Step]:
    unasked = replayer.history.unasked.values()
    return [step for step in unasked if step.kind == types.STEP_KIND_MESSAGE and not step.HasField("pinned")]


def _untold_messages(replayer: Replayer) -> list[str]:
    """The waits that may have taken a message which no pass of the handler has been given."""
    conductor = replayer.conductor
    calls = [call for call in conductor.callers if call.stage is not Stage.OVER]
    calls += [failure.call for failure in conductor.unpinned.failures if failure.error is None]
    unasked = [step.name for step in _unasked_messages(replayer) if step.position not in replayer.history.completed_at]
    return unasked + [call.name for call in calls if call.kind == types.STEP_KIND_MESSAGE]
