"""This node's clock: it samples its sources, and says what it knows."""

import asyncio
from collections.abc import Callable

from authority.clock import system
from authority.clock.bound import Reading
from authority.clock.gate import Now
from authority.clock.report import clock_message
from authority.clock.sources import Source
from authority.clock.trust import ROUNDS_TO_TRUST, Budget, Leap, Trust
from authority.clock.units import Mono, Utc
from authority.log import log
from authority.node import periodic
from authority.store.wire import records_pb2 as stored
from worker_sdk.errors import ClockUncertain, Conflict
from worker_sdk.wire import authority_pb2 as api

_WATCH_S = 0.25


class Clock:
    def __init__(self, source: Source, budget: Budget, read: Callable[[], Reading] = system.read) -> None:
        self._source = source
        self._read = read
        self._trust = Trust(source.kind, source.names, budget)
        self._rounds = 0
        self._was_trusted: bool | None = None
        self.was_ever_trusted = False
        self.watchers: list[Callable[[], None]] = []
        """Called when trust comes or goes, and after every round."""

    def mono(self) -> Mono:
        return self._read().mono

    def now(self) -> Now:
        now = self._trust.judge(self._read())
        trusted = now.trusted is not None
        # A normal start is not news.
        if trusted != self._was_trusted and (trusted or not self.is_starting):
            self._was_trusted, self.was_ever_trusted = trusted, trusted or self.was_ever_trusted
            if trusted:
                log.info("clock_trusted", source=now.source, offset_ms=now.offset_us / 1000)
            else:
                log.warning("clock_uncertain", reason=now.reason)
            self._notify()
        return now

    @property
    def is_starting(self) -> bool:
        """It has never been trusted, but every round so far has agreed."""
        return self._was_trusted is None and self._rounds == self._trust.rounds < ROUNDS_TO_TRUST

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._watch())
            while True:
                await self.sample()
                await asyncio.sleep(self._source.pause_s(settling=0 < self._trust.rounds < ROUNDS_TO_TRUST))

    async def _watch(self) -> None:
        """Decisions judge the clock for themselves. This is so that an idle node notices too."""
        while True:
            await periodic.rest(_WATCH_S)
            self.now()

    async def sample(self) -> None:
        answers = await self._source.ask()
        for name, answer in answers.items():
            if isinstance(answer, str) and answer != self._trust.problems[name]:
                log.warning("time_source_failed", source=name, why=answer)
        self._trust.observe(answers, self._read())
        self._rounds += 1
        self.now()
        self._notify()

    def _notify(self) -> None:
        for watcher in self.watchers:
            watcher()

    def accept(self) -> None:
        if not self._trust.accept(self._read()):
            raise ClockUncertain(f"there is no time to accept: {self.now().reason}")
        log.warning("clock_accepted")

    def override(self, for_us: int, by: str) -> None:
        if refusal := self._trust.vouch(for_us, by, self._read()):
            raise Conflict(refusal)
        log.warning("clock_overridden" if for_us else "clock_override_ended", by=by, for_s=for_us / 1e6)
        self._notify()

    def best_guess(self) -> Utc:
        return self._trust.best_guess(self._read())

    def restore_from(self, head: stored.Head) -> None:
        now, leap = self._read(), None
        if head.HasField("leap"):
            leap = Leap(Utc(head.leap.expected_us), now.mono, head.leap.size_us, restored=True)
        self._trust.restore(Utc(head.clock_mark_us), leap, head.clock_acceptances, now)

    def store_in(self, head: stored.Head, now: Now) -> None:
        head.clock_mark_us, head.uncertain = int(self._trust.mark), now.trusted is None
        head.clock_acceptances, head.overridden = self._trust.acceptances, self._trust.override is not None
        head.ClearField("leap")
        if leap := self._trust.leap:
            head.leap.expected_us, head.leap.size_us = int(leap.expected_at(now.mono)), leap.size_us

    def has_news_for(self, head: stored.Head, now: Now) -> bool:
        """True if standbys, or this node after a restart, would misjudge the clock by what the head says."""
        trust = self._trust
        return (
            head.uncertain != (now.trusted is None)
            or head.HasField("leap") != (trust.leap is not None)
            or head.overridden != (trust.override is not None)
            or head.clock_acceptances != trust.acceptances
        )

    def message(self) -> api.Clock:
        return clock_message(self._trust, self.now(), self._read())
