"""What a handler is given."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime, timedelta
from typing import Any, Literal, Unpack

from worker_sdk import codes, tracing
from worker_sdk._attempt import Attempt, Stop
from worker_sdk._calls import build
from worker_sdk._effect import Effect, Held, Permit
from worker_sdk._threads import blocking, invoke
from worker_sdk.client import Client
from worker_sdk.errors import ClockfenceError, InDoubt, InvalidRequest, NotPerformed, Unavailable
from worker_sdk.options import Options, When, creation, timing
from worker_sdk.records import Schedule, Span, optional_instant
from worker_sdk.sync_client import SyncClient
from worker_sdk.values import Duration, decode_json, duration_us, encode_json, instant, optional_us
from worker_sdk.wire import authority_pb2 as api
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work

# Providers forget idempotency keys, commonly after 24 hours.
_IDEMPOTENT_FOR = timedelta(hours=23)
_HAND_BACK = Stop(work.Finish.ENDING_HANDED_BACK, "the worker is draining")

_inside: ContextVar[tuple["Run", str] | None] = ContextVar("clockfence_step", default=None)


class _Facts:
    def __init__(self, delivery: work.Delivery) -> None:
        self._delivery = delivery
        self.id: str = delivery.lease.run_id
        self.payload: Any = decode_json(delivery.definition.payload_json)
        self.attempt: int = delivery.attempt
        self.token: int = delivery.lease.token

    @property
    def action(self) -> str:
        return self._delivery.definition.action

    @property
    def schedule_id(self) -> str:
        return self._delivery.schedule_id

    @property
    def labels(self) -> dict[str, str]:
        return dict(self._delivery.definition.labels)

    @property
    def fence_key(self) -> str:
        return self._delivery.fence_key

    @property
    def scheduled_at(self) -> datetime:
        """The boundary, in UTC. Use it where you would use "now": it is the same on every attempt."""
        return instant(self._delivery.scheduled_at_us)

    @property
    def zone(self) -> str | None:
        return self._delivery.definition.zone or None

    @property
    def expires_at(self) -> datetime | None:
        return optional_instant(self._delivery, "expires_at_us")

    @property
    def coalesced(self) -> Span | None:
        """The missed boundaries that this run stands for, if more than one."""
        return Span.of(self._delivery.span)


class Run(_Facts):
    """A handler runs from its start on every attempt, and finished steps are replayed by name.

    A wait, a drain or a lost lease stops the handler with `asyncio.CancelledError`.
    """

    def __init__(self, attempt: Attempt, client: Client) -> None:
        super().__init__(attempt.delivery)
        self.client = client
        self._attempt = attempt
        self._used: set[tuple[bool, str]] = set()
        self._loading: asyncio.Task[None] | None = None
        self._recorded: dict[tuple[int, str], types.Step] = {}
        self._doubts: set[str] = set()  # Left by earlier attempts.

    async def effect(
        self,
        name: str,
        fn: Callable[[Permit], Any],
        *,
        input: Any = None,
        idempotent: bool | Duration = False,
        reconcile: Callable[[Permit], Any] | None = None,
        on_doubt: Literal["hold", "assume_done"] | None = None,
    ) -> Any:
        """Call `fn(permit)` once, and only while the run is current and fresh. Returns its JSON result.

        Raises `StaleToken` or `RunExpired` without calling it. If it raises anything but `NotPerformed`,
        it may have happened: that is `InDoubt`, and the last three options say how that may be settled.
        """
        if on_doubt not in (None, "hold", "assume_done"):
            raise InvalidRequest(f"on_doubt must be 'hold' or 'assume_done', not {on_doubt!r}")
        _check_callable(fn, name)
        repeat_for = _IDEMPOTENT_FOR if idempotent is True else idempotent or 0
        begin = build(
            work.BeginEffect,
            name=name,
            input_json=encode_json(input, f"the input of the effect {name!r}"),
            idempotent_for_us=duration_us(repeat_for, "idempotent"),
            reconcile=reconcile is not None,
            assume_done=on_doubt == "assume_done",
        )
        done = await self._enter(types.STEP_KIND_EFFECT, name)
        self._check_no_doubt()
        if done is not None and done.state == types.STEP_STATE_NOT_PERFORMED:
            raise NotPerformed(done.error.partition(": ")[2], final=done.final)
        if done is not None and done.input_json == begin.input_json:
            return decode_json(done.result_json)
        attempt = self._attempt
        if self._doubts and name not in self._doubts and done is None:
            why = f"the effect {min(self._doubts)!r} is in doubt, and the handler went on to {name!r} instead"
            await attempt.park(Stop(work.Finish.ENDING_FAILED, why), lambda: not self._doubts or attempt.doubt)
        while True:
            await self._boundary()
            self._check_no_doubt()
            entered = _inside.set((self, name))
            try:
                result = await Effect(attempt, begin, fn, reconcile).perform()
            except Held:
                with attempt.working():
                    await attempt.until(lambda: attempt.link.clock_trusted or attempt.draining)
            except NotPerformed:
                self._settled(name)
                raise
            else:
                self._settled(name)
                return result
            finally:
                _inside.reset(entered)

    async def step(self, name: str, fn: Callable[[], Any]) -> Any:
        """Call `fn()` and record its JSON result. For work that is costly, but harmless to repeat."""
        _check_callable(fn, name)
        if (done := await self._enter(types.STEP_KIND_STEP, name)) is not None:
            return decode_json(done.result_json)
        await self._boundary()
        entered = _inside.set((self, name))
        try:
            with self._attempt.working(), tracing.stepping("step", name):
                text = encode_json(await invoke(fn), f"the result of the step {name!r}")
                await self._attempt.ask(work.Request(record_step=work.RecordStep(name=name, result_json=text)))
        finally:
            _inside.reset(entered)
        return decode_json(text)

    async def sleep(self, name: str, seconds: Duration) -> None:
        """Free the worker's slot, and go on later on any worker."""
        await self._wait(types.STEP_KIND_SLEEP, name, duration_us(seconds, f"the sleep {name!r}"))

    async def wait_for_event(self, name: str, timeout: Duration | None = None) -> Any:
        """Free the worker's slot until `client.send_event`, and return its value. Raises TimeoutError."""
        step = await self._wait(types.STEP_KIND_EVENT, name, optional_us(timeout, "timeout"))
        if step.state == types.STEP_STATE_TIMED_OUT:
            raise TimeoutError(f"the event {name!r} did not come within {step.wait_us / 1e6:g} s")
        return decode_json(step.result_json)

    async def schedule(
        self, name: str, when: When, action: str, payload: Any = None, **options: Unpack[Options]
    ) -> Schedule:
        """`client.schedule`, as an effect: a replay returns the same schedule, as it was when made."""
        request = creation(timing(when), action, payload, options)
        request.definition.dedupe = True  # A replay may send it again hours later.

        async def create(permit: Permit) -> str:
            request.call_id = permit.idempotency_key
            try:
                with tracing.scheduling(request.definition):
                    result = await self.client.calls.create_schedule(request)
            except Unavailable:
                raise
            except ClockfenceError as refusal:
                raise NotPerformed(str(refusal)) from refusal
            result.schedule.definition.payload_json = ""  # The handler has it, and it may be large.
            return result.SerializeToString().hex()

        try:
            recorded = await self.effect(name, create, idempotent=True)
        except NotPerformed as error:
            raise error.__cause__ or error from None
        result = api.ScheduleResult.FromString(bytes.fromhex(recorded))
        result.schedule.definition.payload_json = request.definition.payload_json
        return Schedule.of(result.schedule, result.created)

    async def _wait(self, kind: types.StepKind, name: str, wait_us: int | None) -> types.Step:
        if (done := await self._enter(kind, name)) is not None:
            return done
        wait = work.BeginWait(name=name, kind=kind, wait_us=wait_us)
        with self._attempt.working():
            reply, _ = await self._attempt.ask(work.Request(begin_wait=wait))
        if reply.step.state == types.STEP_STATE_OPEN:
            await self._attempt.park(wait)
        return reply.step

    async def _enter(self, kind: types.StepKind, name: str) -> types.Step | None:
        """Claim the name. Returns its record, if there is one to replay."""
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise InvalidRequest(f"a step's name must be printable text, not {name!r}")
        if (outer := _inside.get()) is not None and outer[0] is self:
            raise InvalidRequest(f"{name!r} is inside {outer[1]!r}, and steps do not nest")
        self._attempt.check()
        if (slot := (kind == types.STEP_KIND_EVENT, name)) in self._used:
            self._check_no_doubt()
            kind_name = codes.STEP_KINDS.member(kind)
            raise InvalidRequest(f"the {kind_name} name {name!r} is used twice in one attempt. In a loop, number it")
        self._used.add(slot)
        if self._delivery.has_steps:
            self._loading = self._loading or asyncio.create_task(self._load())
            if not self._loading.done():
                with self._attempt.working():
                    await asyncio.shield(self._loading)
            self._loading.result()
        return self._recorded.pop((kind, name), None)

    async def _load(self) -> None:
        steps = await self.client.calls.steps(self.id)
        acted = (step for step in steps if step.intents and step.state != types.STEP_STATE_NOT_PERFORMED)
        last_acted = max((step.sequence for step in acted), default=0)
        for step in steps:
            # The handler took a refusal as its answer and acted on it, so it must get the same answer again.
            if step.state in (types.STEP_STATE_DONE, types.STEP_STATE_TIMED_OUT) or 0 < step.refused_at < last_acted:
                self._recorded[step.kind, step.name] = step
            elif step.state == types.STEP_STATE_OPEN and step.kind == types.STEP_KIND_EFFECT:
                self._doubts.add(step.name)

    async def _boundary(self) -> None:
        """Before new work. A draining worker hands the run back here."""
        self._attempt.check()
        if self._attempt.draining:
            await self._attempt.park(_HAND_BACK)

    def _settled(self, name: str) -> None:
        if name in self._doubts:
            self._doubts.remove(name)
            self._attempt.poke()

    def _check_no_doubt(self) -> None:
        if self._attempt.doubt is not None:
            raise InDoubt(f"no further effect may begin: {self._attempt.doubt}")


class SyncRun(_Facts):
    """`Run` as a plain `def` handler gets it: the same methods, without the awaits."""

    def __init__(self, run: Run) -> None:
        super().__init__(run._delivery)
        self._inner = run
        self._loop = asyncio.get_running_loop()
        self.client = SyncClient.around(run.client, self._loop)

    effect = blocking(Run.effect)
    step = blocking(Run.step)
    sleep = blocking(Run.sleep)
    wait_for_event = blocking(Run.wait_for_event)
    schedule = blocking(Run.schedule)


def _check_callable(fn: object, name: str) -> None:
    if not callable(fn):
        if asyncio.iscoroutine(fn):
            fn.close()
        raise InvalidRequest(f"{name!r} needs a function, not {fn!r:.80}. Wrap the call in a lambda")
