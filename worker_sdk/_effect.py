"""One call of `run.effect`: intent, last check, the function, and its result."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from worker_sdk import _clock, tracing
from worker_sdk._clock import Mono
from worker_sdk._finish import is_final
from worker_sdk._replay.failures import describe, format_traceback, leaves
from worker_sdk._replay.replayer import Replayer
from worker_sdk._replay.turns import Call
from worker_sdk._threads import invoke
from worker_sdk._typed import Codec
from worker_sdk.context import Scope, has_emitted, scope
from worker_sdk.errors import (
    ClockfenceError,
    ClockUncertain,
    InDoubt,
    InvalidRequest,
    NotPerformed,
    RunExpired,
    StaleToken,
)
from worker_sdk.records import optional_instant
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work

log = logging.getLogger("clockfence.worker")


@dataclass(frozen=True, slots=True)
class Permit:
    """Pass `idempotency_key` or `token` to the provider: only it can stop a process that froze after this."""

    idempotency_key: str
    """The same on every try of this effect."""
    token: int
    """Higher than any earlier one for `fence_key`."""
    fence_key: str
    run_id: str
    expires_at: datetime | None
    authority_version: int


_fence_passes: dict[Permit, int] = {}
"""For each effect whose function is running: how often it has gone to a fence."""


def count_fence_pass(permit: Permit) -> None:
    if permit in _fence_passes:
        _fence_passes[permit] += 1


class Held(Exception):
    """The clock is uncertain. Nothing has happened; try again once it is trusted."""


class Functions(NamedTuple):
    perform: Callable[[Permit], Any]
    reconcile: Callable[[Permit], Any] | None
    codec: Codec


class Effect:
    def __init__(self, replayer: Replayer, call: Call, begin: work.BeginEffect, functions: Functions) -> None:
        self._replayer = replayer
        self._attempt = replayer.attempt
        self._call = call
        self._begin = begin
        self._functions = functions
        self._name = begin.name
        self._begin_id = 0
        self._is_repeat = call.is_in_doubt
        self._started_at: Mono | None = None
        self._abandoned = False
        self._starting = threading.Lock()  # The function may start on a thread while the loop abandons it.

    def abandon(self) -> None:
        """The handler has stopped waiting. If the function has not started by now, it never will."""
        with self._starting:
            self._abandoned = True

    async def perform(self) -> types.Step:
        """Returns what a replay will find in the effect's record."""
        try:
            return await self._settle_and_act()
        except (ClockfenceError, NotPerformed) as error:
            # Whatever went wrong, a handler that took it for a refusal could act a second time.
            if self._call.may_have_acted and self._attempt.halted is None and not self._attempt.expired:
                raise self._doubt(error) from error
            raise

    async def _settle_and_act(self) -> types.Step:
        while True:
            reply, sent_at = await self._ask_to_begin()
            if reply.HasField("step"):
                return reply.step
            granted = reply.permit
            permit = self._permit(granted)
            if not granted.reconcile:
                is_limited = granted.HasField("fresh_for_us")
                fresh_until = (
                    _clock.deadline(sent_at, granted.fresh_for_us) if is_limited else self._attempt.fresh_until
                )
                return await self._act(permit, fresh_until)
            try:
                return await self._ask_provider(permit)
            except NotPerformed as denial:
                await self._report(types.OUTCOME_NOT_PERFORMED, denial, reconciled=True)
                self._is_repeat = self._call.may_have_acted = False
                if is_final(denial) or getattr(denial, "retry_after", None):
                    raise

    async def _ask_to_begin(self) -> tuple[work.Reply, Mono]:
        request = work.Request(begin_effect=self._begin)
        try:
            return await self._replayer.record(self._call, request)
        except ClockfenceError as error:
            refusal = error
        finally:
            self._begin_id = request.id
        # With a changed input, the effect may have happened all the same. A handler that goes on could repeat it.
        if isinstance(refusal, InDoubt | InvalidRequest):
            self._attempt.halt(refusal)
        self._attempt.expired |= isinstance(refusal, RunExpired)
        # If the request was sent twice, its first copy may have left an intent.
        with contextlib.suppress(ClockfenceError):
            await self._report(types.OUTCOME_NOT_PERFORMED, error=describe(refusal))
        raise Held if isinstance(refusal, ClockUncertain) else refusal

    def _permit(self, granted: work.Permit) -> Permit:
        delivery = self._attempt.delivery
        permit = Permit(
            granted.idempotency_key,
            delivery.lease.token,
            delivery.fence_key,
            delivery.lease.run_id,
            optional_instant(delivery, "expires_at_us"),
            delivery.authority_version,
        )
        if (here := scope.get()) is not None:
            scope.set(Scope(here.run, None, here.inside, permit))
        return permit

    def _last_check(self, fresh_until: Mono) -> None:
        with self._starting:
            if self._abandoned and self._attempt.stopped is None:
                raise asyncio.CancelledError
            self._attempt.check_not_halted()
            self._attempt.check()
            self._attempt.check_fresh(fresh_until)
            self._started_at = self._attempt.link.connection.now()
            self._call.may_have_acted = True

    async def _act(self, permit: Permit, fresh_until: Mono) -> types.Step:
        def check_again() -> None:
            # The function returned a coroutine from its thread, and the loop may have been slow to get to it.
            self._attempt.check_lease()
            self._attempt.check_fresh(fresh_until)

        _fence_passes[permit] = 0
        try:
            with tracing.stepping("effect", self._name, idempotency_key=permit.idempotency_key):
                result = await invoke(
                    self._functions.perform,
                    permit,
                    on_thread=self._attempt.on_thread(f"the effect {self._name!r}"),
                    check=lambda: self._last_check(fresh_until),
                    check_again=check_again,
                )
        except GeneratorExit:
            raise
        except BaseException as error:
            await self._report_failure(error, permit)
            raise
        finally:
            _fence_passes.pop(permit, None)
        log.info(
            "effect %r of run %r performed: token %d, key %s",
            self._name,
            permit.run_id,
            permit.token,
            permit.idempotency_key,
        )
        return await self._record(result)

    async def _report_failure(self, error: BaseException, permit: Permit) -> None:
        """Raises `InDoubt` unless the effect has certainly not happened."""
        if self._started_at is None:
            await self._report(types.OUTCOME_NOT_PERFORMED, error=describe(error))
            return
        # A fence refuses one part. It knows nothing of the parts that went before.
        is_partly_done = isinstance(error, StaleToken) and _fence_passes[permit] > 1
        if not isinstance(error, NotPerformed) or is_partly_done:
            doubt = self._doubt(error)
            await self._report(types.OUTCOME_UNKNOWN, error)
            raise doubt from error
        await self._report(types.OUTCOME_NOT_PERFORMED, error, refused=True, final=is_final(error))
        self._call.may_have_acted = self._is_repeat

    async def _ask_provider(self, permit: Permit) -> types.Step:
        if self._functions.reconcile is None:
            raise InvalidRequest("this version of the handler has no reconcile function")
        try:
            on_thread = self._attempt.on_thread(f"the reconcile function for {self._name!r}")
            result = await invoke(self._functions.reconcile, permit, on_thread=on_thread)
        except NotPerformed:
            raise
        except (Exception, SystemExit) as error:
            doubt = self._doubt(error, "reconcile raised ")
            await self._report(
                types.OUTCOME_UNKNOWN, error, reconciled=True, error=f"reconcile raised {describe(error)}"
            )
            raise doubt from error
        return await self._record(result, reconciled=True)

    async def _record(self, result: object, reconciled: bool = False) -> types.Step:
        if self._attempt.emitter is not None and has_emitted():
            with contextlib.suppress(ClockfenceError):  # An effect that has happened is reported whatever else fails.
                await self._attempt.emitter.flush()
        try:
            text = self._functions.codec.encode(result, f"the result of the effect {self._name!r}")
        except ClockfenceError as unstorable:
            log.warning(
                "run %r: %s. The effect is recorded without it", self._attempt.delivery.lease.run_id, unstorable
            )
            await self._report(types.OUTCOME_PERFORMED, error=str(unstorable), reconciled=reconciled)
            return types.Step(name=self._name, lost=True, error=str(unstorable))
        untyped = self._functions.codec.is_bypassed_by(result, text)
        await self._report(types.OUTCOME_PERFORMED, result_json=text, untyped=untyped, reconciled=reconciled)
        return types.Step(name=self._name, result_json=text, untyped=untyped)

    async def _report(self, outcome: types.Outcome, raised: BaseException | None = None, **fields: Any) -> None:
        if raised is not None:
            fields = {"error": describe(raised), "traceback": format_traceback(raised)} | fields
        if self._started_at is not None:
            fields["duration_us"] = round((self._attempt.link.connection.now() - self._started_at) * 1e6)
        report = work.ReportEffect(name=self._name, begin_id=self._begin_id, outcome=outcome, **fields)
        await self._attempt.ask(work.Request(report_effect=report, is_progress=self._replayer.is_caught_up))

    def _doubt(self, cause: BaseException, source: str = "") -> InDoubt:
        doubt = InDoubt(f"the effect {self._name!r} may or may not have happened: {source}{describe(cause)}")
        doubt.__cause__ = cause
        self._attempt.halt(doubt)
        is_bug = not any(isinstance(member, ClockfenceError | NotPerformed) for member in leaves(cause))
        log.warning("run %r: %s", self._attempt.delivery.lease.run_id, doubt, exc_info=cause if is_bug else None)
        return doubt
