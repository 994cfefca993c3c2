"""Takes each durable call of one attempt from its request to its answer."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, NoReturn, TypeVar

from worker_sdk import codes
from worker_sdk._attempt import Attempt, Stop
from worker_sdk._clock import Mono
from worker_sdk._code import Code
from worker_sdk._finish import Finish, longest_retry_after_us
from worker_sdk._replay import failures, holds
from worker_sdk._replay.branches import Branches
from worker_sdk._replay.cancellation import Cancellations
from worker_sdk._replay.conductor import Conductor
from worker_sdk._replay.frames import Task
from worker_sdk._replay.history import History, Slot
from worker_sdk._replay.lost import Lost
from worker_sdk._replay.turns import Call, Stage
from worker_sdk.errors import ChildFailed, ClockfenceError, InDoubt, InvalidRequest
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work

T = TypeVar("T")

_CALLS_AFTER_A_HALT = 100
_JUST_NOW_US = 2**62  # Later than the end of any recorded call.


class Replayer:
    def __init__(self, attempt: Attempt, handler: Code, branches: Branches, history: History) -> None:
        self.attempt = attempt
        self.handler = handler
        self.history = history
        self.conductor = Conductor(attempt, handler, branches, history)
        self._branches = branches
        self._turns = self.conductor.turns
        self._wakes = 0
        self._has_recorded_timeout = False
        self._refused_calls = 0
        self._pinned_errors: list[tuple[str, BaseException]] = []
        attempt.calls = self

    @property
    def is_caught_up(self) -> bool:
        return not self.history.unasked

    @property
    def _cancellations(self) -> Cancellations:
        return Cancellations(self.attempt, self.conductor, self._branches, self.handler.version)

    # One call.

    async def claim(self, kind: types.StepKind, name: str, was: Sequence[str] = ()) -> Call:
        """If only an earlier name has a record, the call goes on under that name."""
        if self.attempt.halted is not None:
            await self._refuse()
        self.attempt.check()
        name = self.history.name_on_record(kind, (name, *was)) if was else name
        slot = Slot.of(kind, name)
        if slot in self._turns.calls and not self._turns.calls[slot].is_patch:
            kind_name = codes.STEP_KINDS.member(kind)
            raise InvalidRequest(f"the {kind_name} name {name!r} is used twice in one attempt. In a loop, number it")
        if (record := self.history.records.get(slot)) is not None and record.kind != kind:
            recorded, asked = (codes.STEP_KINDS.member(number) for number in (record.kind, kind))
            self.fail(
                InvalidRequest(f"{name!r} was recorded as kind {recorded}, and cannot be replayed as kind {asked}")
            )
        task = asyncio.current_task()
        assert task is not None
        return self.conductor.admit(kind, name, task)

    async def _refuse(self) -> None:
        """A handler that catches every error and tries again must not spin for ever."""
        self._refused_calls += 1
        if self._refused_calls > _CALLS_AFTER_A_HALT:
            self.attempt.stop(Stop(Finish.ENDING_FAILED, "the handler ignored InDoubt"))
            await asyncio.sleep(0)
        self._check()

    async def answer(self, call: Call, work: Callable[[], Awaitable[T]], replay: Callable[[types.Step], T]) -> T:
        """Do the call's work, unless it is recorded. Either way, return or raise only in the call's turn."""
        try:
            if call.stage is not Stage.QUEUED:
                await self._turn(call)
                return self._replay(call, replay)
            await self._turn(call)
            if self.conductor.recorder.is_pinning:
                await self.conductor.recorder.pinned()
                self._check()
            return await self._work(call, work)
        except asyncio.CancelledError:
            self.note_timeout()
            await self._cancellations.note(call)
            raise
        except TimeoutError:
            self.note_timeout()
            raise
        finally:
            self.conductor.dismiss(call)

    async def _work(self, call: Call, work: Callable[[], Awaitable[T]]) -> T:
        try:
            value = await work()
        except (Exception, SystemExit) as error:
            if self.attempt.halted is not None and isinstance(error, ClockfenceError):
                raise
            self.conductor.callers[call].error = error
            self._turns.answer(call, _ended_at_us(call) if isinstance(error, ChildFailed) else _JUST_NOW_US)
            await self._turn(call)
            self._pinned_errors.append((call.name, error))
            raise
        record = call.record
        if call.is_wait and record is not None and record.pinned.cancelled:
            self._turns.move(call, Stage.CLOSED)
        else:
            self._turns.answer(call, _ended_at_us(call))
        await self._turn(call)
        return value

    def _replay(self, call: Call, replay: Callable[[types.Step], T]) -> T:
        record = call.record
        assert record is not None
        if not record.HasField("pinned"):
            return replay(record)
        try:
            error = failures.decode(record.pinned.error_json, self.handler.module, partial(self._lost_part, call.name))
        except Exception as problem:
            self.hold(holds.for_lost_failure(call.name, failures.describe(problem)))
        # `add_note` would go through the class's own attribute hooks.
        notes = vars(error).setdefault("__notes__", [])
        if type(notes) is list:
            notes.append(f"This is a replay of the failure of {call.name!r}:\n{record.traceback}")
        self._pinned_errors.append((call.name, error))
        raise error

    async def _turn(self, call: Call) -> None:
        """Wait until the conductor lets the call begin or complete."""
        self._check()
        self.conductor.offer(call)
        self.attempt.check_not_halted()
        while call.stage not in (Stage.WORKING, Stage.OVER):
            try:
                await self.conductor.gate(call)
            except asyncio.CancelledError:
                if not await self._cancellations.comes_too_late(call):
                    raise
            self._check()

    def _check(self) -> None:
        self.attempt.check()
        self.attempt.check_not_halted()

    # What a call's work does.

    def record(self, call: Call, request: work.Request) -> Awaitable[tuple[work.Reply, Mono]]:
        order = request.order
        order.position = call.position
        if call.record is not None and call.record.position == call.position:
            order.elapsed_us = call.record.elapsed_us
        elif call.stage is not Stage.OVER:
            order.elapsed_us = round((self.conductor.callers[call].began_s or 0) * 1e6)
        return self.conductor.recorder.ask(request, through=call.position)

    async def wait(self, call: Call, wanted: work.BeginWait) -> types.Step:
        """Until the authority says that the wait is over. The run may be suspended meanwhile."""
        while True:
            await self.conductor.recorder.pinned()
            wakes = self._wakes
            wanted.is_suspending = self.conductor.take_suspending(call)
            reply, _ = await self.record(call, work.Request(begin_wait=wanted))
            call.record = reply.step
            if reply.step.state != types.STEP_STATE_OPEN:
                return reply.step
            if wakes == self._wakes:
                self.conductor.callers[call].wait = wanted
                self._turns.move(call, Stage.WAITING)
                await self._turn(call)

    def note_timeout(self) -> None:
        """A call has timed out or been cancelled, which its record will show."""
        self._has_recorded_timeout = True

    def is_unrecorded_timeout(self, handled: BaseException | None) -> bool:
        """Is the handler dealing with a timeout that ran out between calls? No replay can make that run out again."""
        if not isinstance(handled, TimeoutError):
            self._has_recorded_timeout = False
        return isinstance(handled, TimeoutError) and not self._has_recorded_timeout

    def fail(self, error: ClockfenceError, *, final: bool = False) -> NoReturn:
        """Raise an error that ends the attempt even if the handler catches it."""
        self.attempt.halt(error, final=final)
        raise error

    def hold(self, hold: types.Hold) -> NoReturn:
        self.attempt.hold(hold)
        raise InDoubt(hold.detail)

    def misfit(self, name: str, why: str) -> NoReturn:
        self.hold(holds.for_misfit(name, why))

    def lost_result(self, name: str, why: str) -> Any:
        return Lost(f"the result of {name!r}", partial(self.hold, holds.for_lost_result(name, why)))

    def _lost_part(self, name: str, part: str, known: dict[str, Any]) -> object:
        hold = holds.for_lost_failure(name, f"the handler uses more of `{part}` than could be stored")
        return Lost(part, partial(self.hold, hold), known)

    def must_complete(self, task: Task) -> bool:
        """Is the task in a call that it is too late to cancel?"""
        call = self.conductor.callers.by_task.get(task)
        return call is not None and not call.was_cancelled and (call.may_have_acted or call.is_recorded_as_completed)

    async def finish(self) -> None:
        """The handler has returned, so it went on from every failure that it got."""
        if self.conductor.may_have_failures and not self.attempt.is_over:
            self.conductor.unpinned.pin()
            await self.conductor.recorder.pinned()

    # What the attempt asks of its calls.

    def reconsider(self) -> None:
        self.conductor.stir()

    def check_waits(self) -> None:
        self._wakes += 1
        self.conductor.ask_again(list(self._turns.at(Stage.WAITING)))

    def release(self) -> None:
        failures.drop_tracebacks(error for _, error in self._pinned_errors)
        self.conductor.forget_tasks()

    def annotate(self, finish: Finish, error: BaseException | None) -> None:
        self.conductor.close()
        if self.history.unasked and (not self._turns.is_replaying or finish.ending == Finish.ENDING_SUCCEEDED):
            finish.skipped.extend([step.name for step in self.history.skipped_effects()][: holds.NAMES_SHOWN])
        if finish.ending not in (Finish.ENDING_FAILED, Finish.ENDING_SUSPENDED):
            return
        unpinned = [failure.error for failure in self.conductor.unpinned.failures if failure.error is not None]
        finish.retry_after_us = max(finish.retry_after_us, longest_retry_after_us(unpinned))
        raised = set() if error is None else set(map(id, failures.leaves(error))) - set(map(id, unpinned))
        for name in [name for name, told in self._pinned_errors if id(told) in raised][:1]:
            finish.error += f". The failure of {name!r} is pinned: to try that again, retry from that step"


def _ended_at_us(call: Call) -> int:
    """Waits complete in the order in which they ended at the authority."""
    return call.record.ended_at_us if call.is_wait and call.record is not None else _JUST_NOW_US
