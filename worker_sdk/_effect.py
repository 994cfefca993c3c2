"""One call of `run.effect`: intent, last check, the function, and its result."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from worker_sdk import _clock, tracing
from worker_sdk._attempt import Attempt, describe
from worker_sdk._clock import Mono
from worker_sdk._threads import invoke
from worker_sdk.errors import ClockfenceError, ClockUncertain, InDoubt, InvalidRequest, NotPerformed, RunExpired
from worker_sdk.records import optional_instant
from worker_sdk.values import decode_json, encode_json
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


class Held(Exception):
    """The clock is uncertain. Nothing has happened; try again once it is trusted."""


class Effect:
    def __init__(
        self,
        attempt: Attempt,
        begin: work.BeginEffect,
        fn: Callable[[Permit], Any],
        reconcile: Callable[[Permit], Any] | None,
    ) -> None:
        self._attempt, self._begin, self._fn, self._reconcile = attempt, begin, fn, reconcile
        self._name = begin.name
        self._begin_id = 0
        self._started = self._abandoned = False

    async def perform(self) -> Any:
        try:
            return await self._attempt.shielded(self._perform())
        except asyncio.CancelledError:
            self._abandoned = True
            if self._started and self._attempt.stopped is None:
                # A timeout around the effect, say. The handler will not learn the outcome, so it must not act again.
                self._doubt("the handler stopped waiting for it")
            raise

    async def _perform(self) -> Any:
        while True:
            reply, sent_at = await self._ask_to_begin()
            if reply.HasField("step"):
                return decode_json(reply.step.result_json)
            permit = self._permit(reply.permit)
            if not reply.permit.reconcile:
                granted = reply.permit
                fresh = granted.HasField("fresh_for_us")
                return await self._act(
                    permit, _clock.deadline(sent_at, granted.fresh_for_us) if fresh else self._attempt.fresh_until
                )
            try:
                return await self._ask_provider(permit)
            except NotPerformed as denial:
                await self._report(types.OUTCOME_NOT_PERFORMED, error=describe(denial), reconciled=True)
                if denial.final or denial.retry_after:
                    raise

    async def _ask_to_begin(self) -> tuple[work.Reply, Mono]:
        request = work.Request(begin_effect=self._begin)
        try:
            return await self._attempt.ask(request)
        except ClockfenceError as error:
            refusal = error
        finally:
            self._begin_id = request.id
        # With a changed input, the effect may have happened all the same. A handler that goes on could repeat it.
        if isinstance(refusal, InDoubt | InvalidRequest):
            self._attempt.doubt = self._attempt.doubt or refusal
        self._attempt.expired |= isinstance(refusal, RunExpired)
        # If the request was sent twice, its first copy may have left an intent.
        with contextlib.suppress(ClockfenceError):
            await self._report(types.OUTCOME_NOT_PERFORMED, error=describe(refusal))
        raise Held if isinstance(refusal, ClockUncertain) else refusal

    def _permit(self, granted: work.Permit) -> Permit:
        delivery = self._attempt.delivery
        return Permit(
            granted.idempotency_key,
            delivery.lease.token,
            delivery.fence_key,
            delivery.lease.run_id,
            optional_instant(delivery, "expires_at_us"),
            delivery.authority_version,
        )

    async def _act(self, permit: Permit, fresh_until: Mono) -> Any:
        def last_check() -> None:
            if self._abandoned and self._attempt.stopped is None:
                raise asyncio.CancelledError
            if self._attempt.doubt is not None:
                raise self._attempt.doubt
            self._attempt.check()
            self._attempt.check_fresh(fresh_until)
            self._started = True

        def check_again() -> None:
            # `fn` returned a coroutine from its thread, and the loop may have been slow to get to it.
            self._attempt.check_lease()
            self._attempt.check_fresh(fresh_until)

        try:
            with tracing.stepping("effect", self._name, idempotency_key=permit.idempotency_key):
                result = await invoke(self._fn, permit, check=last_check, check_again=check_again)
        except BaseException as error:
            if self._started and not isinstance(error, NotPerformed):
                doubt = self._doubt(describe(error))
                await self._report(types.OUTCOME_UNKNOWN, error=describe(error))
                raise doubt from error
            final = isinstance(error, NotPerformed) and bool(error.final)
            await self._report(types.OUTCOME_NOT_PERFORMED, error=describe(error), refused=self._started, final=final)
            raise
        log.info(
            "effect %r of run %r performed: token %d, key %s",
            self._name,
            permit.run_id,
            permit.token,
            permit.idempotency_key,
        )
        return await self._record(result)

    async def _ask_provider(self, permit: Permit) -> Any:
        if self._reconcile is None:
            raise self._doubt("this version of the handler has no reconcile function")
        try:
            result = await invoke(self._reconcile, permit)
        except NotPerformed:
            raise
        except Exception as error:
            doubt = self._doubt(f"reconcile raised {describe(error)}")
            await self._report(types.OUTCOME_UNKNOWN, error=f"reconcile raised {describe(error)}", reconciled=True)
            raise doubt from error
        return await self._record(result, reconciled=True)

    async def _record(self, result: object, reconciled: bool = False) -> Any:
        try:
            text = encode_json(result, f"the result of the effect {self._name!r}")
        except ClockfenceError as unstorable:
            # A handler that took this error for a failure would act again.
            error = type(unstorable)(f"{unstorable}. It is recorded as performed, and replays as None")
            self._attempt.doubt = self._attempt.doubt or error
            await self._report(types.OUTCOME_PERFORMED, error=str(unstorable), reconciled=reconciled)
            raise error from None
        await self._report(types.OUTCOME_PERFORMED, result_json=text, reconciled=reconciled)
        return decode_json(text)  # What a replay would give.

    async def _report(self, outcome: types.Outcome, **fields: Any) -> None:
        report = work.ReportEffect(name=self._name, begin_id=self._begin_id, outcome=outcome, **fields)
        await self._attempt.ask(work.Request(report_effect=report))

    def _doubt(self, cause: str) -> InDoubt:
        doubt = InDoubt(f"the effect {self._name!r} may or may not have happened: {cause}")
        self._attempt.doubt = self._attempt.doubt or doubt
        self._attempt.poke()
        return doubt
