"""The handler's side of each call in hand: the task that made it, and the gate at which that task waits its turn."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from worker_sdk._replay.frames import Task, Timer
from worker_sdk._replay.turns import Call
from worker_sdk.wire import worker_pb2 as work

_FEW_CALLS = 16


@dataclass(eq=False, slots=True)
class Caller:
    task: Task
    gate: asyncio.Future[None] | None = None
    began_s: float | None = None  # Since the attempt began.
    error: BaseException | None = None  # What its work raised.
    wait: work.BeginWait | None = None

    def let_through(self, error: BaseException | None = None) -> None:
        if self.gate is None or self.gate.done():
            return
        if error is None:
            self.gate.set_result(None)
        else:
            self.gate.set_exception(error)


class Callers:
    def __init__(self) -> None:
        self._by_call: dict[Call, Caller] = {}
        self.by_task: dict[Task, Call] = {}
        self._timers: dict[Call, list[Timer]] = {}

    def __getitem__(self, call: Call) -> Caller:
        return self._by_call[call]

    def __iter__(self) -> Iterator[Call]:
        return iter(self._by_call)

    def __len__(self) -> int:
        return len(self._by_call)

    def add(self, call: Call, task: Task) -> None:
        self._by_call[call] = Caller(task)
        self.by_task[task] = call

    def remove(self, call: Call) -> None:
        self.by_task.pop(self._by_call.pop(call).task, None)

    def note_timers(self, timers_around: Callable[[Task], list[Timer]]) -> None:
        """By the time that a call hears of its cancellation, the handler may have left the timeout that caused it."""
        few = self._by_call if len(self._by_call) <= _FEW_CALLS else {}
        self._timers = {call: timers_around(caller.task) for call, caller in few.items()}

    def noted_timers(self, call: Call) -> list[Timer]:
        return self._timers.get(call, [])
