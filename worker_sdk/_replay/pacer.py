"""Finds the moments at which a handler has finished reacting, so that it is told one thing at a time."""

import asyncio
import contextvars
from collections.abc import Callable

from worker_sdk._replay.frames import Task

_STILL_TURNS = 4  # Of the loop. A result passes through `gather` and the like by callbacks, one to a turn.
_MOST_TURNS = 100
_FIRST_POLL_S = 0.001
_LONGEST_POLL_S = 0.5


class Pacer:
    def __init__(
        self,
        about_to_run: Callable[[], list[Task]],
        on_restless: Callable[[list[Task]], None],
        on_still: Callable[[], None],
    ) -> None:
        self._about_to_run = about_to_run
        self._on_restless = on_restless
        self._on_still = on_still
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.Context()  # What the callbacks start is no branch of the handler.
        self._poll: asyncio.TimerHandle | None = None
        self._poll_s = _FIRST_POLL_S
        self._turns = self._still_turns = 0
        self.is_watching = False

    def stir(self) -> None:
        """Something has happened. Call `on_still` once its consequences have."""
        self._still_turns = 0
        self._poll_s = _FIRST_POLL_S
        self._watch()

    def poll(self) -> None:
        """Call `on_still` again in a while, for a change that no event announces."""
        self.rest()
        self._poll = self._loop.call_later(self._poll_s, self._watch, context=self._context)
        self._poll_s = min(2 * self._poll_s, _LONGEST_POLL_S)

    def rest(self) -> None:
        if self._poll is not None:
            self._poll.cancel()
            self._poll = None

    def _watch(self) -> None:
        self.rest()
        if not self.is_watching:
            self.is_watching = True
            self._turns = self._still_turns = 0
            self._loop.call_soon(self._look, context=self._context)

    def _look(self) -> None:
        awake = self._about_to_run()
        self._turns += 1
        self._still_turns = 0 if awake else self._still_turns + 1
        if self._still_turns < _STILL_TURNS and self._turns < _MOST_TURNS:
            self._loop.call_soon(self._look, context=self._context)
            return
        self._on_restless(awake)
        self.is_watching = False
        self._on_still()
