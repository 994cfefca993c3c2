"""The Authority service. Each method is one RPC of protos/clockfence/v1/authority.proto."""

import asyncio
import contextlib
from bisect import bisect_left, bisect_right
from collections.abc import AsyncGenerator, Callable, Sequence
from functools import partial
from typing import TypeVar

from authority.api import door, listing, staging
from authority.clock.units import DAY_US, SECOND_US, Utc
from authority.core import backfill, control, creation, explain, intake, leases, limits, resolving, rewind, views, waits
from authority.core.batch import Batch
from authority.core.keys import Kind
from authority.core.model import Run, Schedule
from authority.node import backup
from authority.node.leader import Leader
from authority.node.node import Node
from authority.node.seat import Seat
from worker_sdk import codes
from worker_sdk.errors import ClockfenceError, Unavailable
from worker_sdk.wire import authority_pb2 as api

Item = TypeVar("Item")
Result = TypeVar("Result", api.ScheduleResult, api.RunResult, api.LeaseResult)

_MAX_HOLD_US = 30 * SECOND_US


class AuthorityService:
    def __init__(self, node: Node) -> None:
        self._node = node

    async def CreateSchedules(self, seat: Seat, request: api.CreateSchedulesRequest) -> api.ScheduleResults:
        limits.check_count(len(request.items), limits.ITEMS_PER_CALL, "items in one call")
        leader, accepted = await seat.lead(), list[intake.Creation | ClockfenceError]()
        no_room = leader.state.no_room
        for item in request.items:
            try:
                wanted = intake.accept(item)
                accepted.append(wanted._replace(no_room=no_room) if wanted.staged else wanted)
            except ClockfenceError as error:
                accepted.append(error)
        real = (wanted for wanted in accepted if isinstance(wanted, intake.Creation) and not wanted.dry_run)
        await staging.stage(leader, *(wanted.staged for wanted in real if not no_room))

        def create(batch: Batch, wanted: intake.Creation | ClockfenceError) -> api.ScheduleResult:
            if isinstance(wanted, ClockfenceError):
                raise wanted
            schedule, changed, created = creation.create(batch, wanted)
            result = _schedule_result(None if wanted.dry_run and changed else batch, schedule, changed)
            result.created = created
            if wanted.staged and wanted.staged.reference == schedule.definition.payload_reference:
                result.schedule.definition.payload_json = b"".join(wanted.staged.chunks).decode()
            return result

        return api.ScheduleResults(items=await _each(leader, accepted, create, api.ScheduleResult))

    async def GetSchedules(self, seat: Seat, request: api.GetRequest) -> api.ScheduleResults:
        def get(batch: Batch, id: str) -> api.ScheduleResult:
            schedule = batch.find_schedule(_id(id))
            if schedule is None or schedule.pruned:
                return api.ScheduleResult()
            return _schedule_result(batch, schedule)

        return api.ScheduleResults(items=await _each(await seat.lead(), request.ids, get, api.ScheduleResult))

    async def ChangeSchedules(self, seat: Seat, request: api.ChangeSchedulesRequest) -> api.ScheduleResults:
        def change(batch: Batch, item: api.ChangeSchedule) -> api.ScheduleResult:
            limits.check_call_id(item.call_id)
            schedule = batch.schedule(_id(item.id))
            changed = control.change_schedule(batch, schedule, item)
            return _schedule_result(batch, schedule, changed)

        return api.ScheduleResults(items=await _each(await seat.lead(), request.items, change, api.ScheduleResult))

    async def ListSchedules(self, seat: Seat, request: api.ListSchedulesRequest) -> api.SchedulePage:
        return await listing.list_schedules(await seat.lead(), request)

    async def TriggerSchedule(self, seat: Seat, request: api.TriggerScheduleRequest) -> api.RunResult:
        limits.check_call_id(request.call_id)
        _id(request.id)
        return await _run_after(await seat.lead(), partial(control.trigger, request=request))

    async def BackfillSchedule(self, seat: Seat, request: api.BackfillScheduleRequest) -> api.BackfillScheduleResponse:
        limits.check_call_id(request.call_id)
        _id(request.id)
        leader = await seat.lead()
        plan = await leader.ask(partial(backfill.plan, request=request))
        boundaries = list(plan.boundaries)
        since = api.ListRunsRequest(schedule_id=plan.task_id, since_us=request.start_us)
        async for run in listing.all_runs(leader, since):
            # A coalesced run has stood for each of its boundaries.
            if run.span.count and (run.attempt or not codes.RUN_STATES.member(run.state).finished):
                first, last = Utc(run.span.first_us), Utc(run.span.last_us)
                del boundaries[bisect_left(boundaries, first) : bisect_right(boundaries, last)]
        fills = (partial(backfill.fill, request=request, planned=plan, boundary=at) for at in boundaries)
        return api.BackfillScheduleResponse(run_ids=filter(None, await leader.ask_all(fills)))

    async def GetRuns(self, seat: Seat, request: api.GetRequest) -> api.RunResults:
        def get(batch: Batch, id: str) -> api.RunResult:
            run = batch.find_run(_id(id))
            return api.RunResult(run=views.run_message(run, batch.now) if run and not run.pruned else None)

        return api.RunResults(items=await _each(await seat.lead(), request.ids, get, api.RunResult))

    async def ChangeRuns(self, seat: Seat, request: api.ChangeRunsRequest) -> api.RunResults:
        def change(batch: Batch, item: api.ChangeRun) -> api.RunResult:
            limits.check_call_id(item.call_id)
            run = batch.run(_id(item.id))
            changed = control.change_run(batch, run, item)
            return api.RunResult(run=views.run_message(run, batch.now), changed=changed)

        return api.RunResults(items=await _each(await seat.lead(), request.items, change, api.RunResult))

    async def ListRuns(self, seat: Seat, request: api.ListRunsRequest) -> api.RunPage:
        _id(request.schedule_id)
        return await listing.list_runs(await seat.lead(), request)

    async def WaitRun(self, seat: Seat, request: api.WaitRunRequest) -> api.RunResult:
        leader, get = await seat.lead(), partial(Batch.run, id=_id(request.id))
        with leader.listening(Kind.RUN, request.id) as signal:
            result = await _run_after(leader, get)
            if codes.RUN_STATES.member(result.run.state).at_rest:
                return result
            await _hold(signal, request.hold_us)
        return await _run_after(leader, get)

    async def ListSteps(self, seat: Seat, request: api.ListStepsRequest) -> api.StepPage:
        _id(request.run_id)
        return await listing.list_steps(await seat.lead(), request)

    async def ResolveEffect(self, seat: Seat, request: api.ResolveEffectRequest) -> api.RunResult:
        limits.check_call_id(request.call_id)
        limits.check_name(request.effect, "the effect's name")
        _id(request.run_id)
        leader = await seat.lead()
        request.result_json = await staging.stage_text(leader, request.result_json, "the result")
        return await _run_after(leader, partial(resolving.resolve, request=request))

    async def SendEvent(self, seat: Seat, request: api.SendEventRequest) -> api.SendEventResponse:
        limits.check_call_id(request.call_id)
        limits.check_name(request.name, "the event's name")
        _id(request.run_id)
        leader = await seat.lead()
        request.value_json = await staging.stage_text(leader, request.value_json, "the event's value")
        return api.SendEventResponse(accepted=await leader.ask(partial(waits.send_event, request=request)))

    async def Explain(self, seat: Seat, request: api.ExplainRequest) -> api.ExplainResponse:
        leader = await seat.lead()
        answer = await leader.ask(partial(explain.explain, id=_id(request.id)))
        await staging.unstage(leader, answer)
        return answer

    async def AcquireLease(self, seat: Seat, request: api.LeaseRequest) -> api.LeaseResult:
        leader, acquire = await seat.lead(), partial(leases.acquire, request=request)
        with leader.listening(Kind.LEASE, leases.signal_for(request)) as signal:
            if token := await leader.ask(acquire):
                return api.LeaseResult(token=token)
            await _hold(
                signal, min(request.ttl_us // 3, request.hold_us if request.HasField("hold_us") else _MAX_HOLD_US)
            )
        return api.LeaseResult(token=await leader.ask(acquire) if signal.is_set() else 0)

    async def RenewLeases(self, seat: Seat, request: api.LeaseRequests) -> api.LeaseResults:
        def renew(batch: Batch, item: api.LeaseRequest) -> api.LeaseResult:
            return api.LeaseResult(token=leases.renew(batch, item))

        leader = await seat.lead()
        return api.LeaseResults(items=await _each(leader, request.items, renew, api.LeaseResult, heartbeat=True))

    async def ReleaseLeases(self, seat: Seat, request: api.LeaseRequests) -> api.LeaseResults:
        def release(batch: Batch, item: api.LeaseRequest) -> api.LeaseResult:
            leases.release(batch, item)
            return api.LeaseResult()

        return api.LeaseResults(items=await _each(await seat.lead(), request.items, release, api.LeaseResult))

    async def CheckToken(self, seat: Seat, request: api.CheckTokenRequest) -> api.CheckTokenResponse:
        leader = await seat.lead()
        return api.CheckTokenResponse(current=await leader.ask(partial(leases.is_current, request=request)))

    async def GetClock(self, seat: Seat, request: api.GetClockRequest) -> api.Clock:
        await seat.placed()  # So that a stored latch is known.
        return self._node.clock.message()

    async def GetStatus(self, seat: Seat, request: api.GetStatusRequest) -> api.Status:
        await seat.placed()
        status = api.Status()
        if (leader := seat.leader) is not None:
            with contextlib.suppress(Unavailable):
                status = await leader.ask(lambda batch: views.status(batch.state))
                status.leading = True
        status.namespace, status.store, status.store_problem = (
            seat.namespace,
            self._node.store.name,
            seat.store_problem,
        )
        status.leader, status.authority_version = seat.leader_address, seat.head.term
        status.held, quota = seat.head.held, self._node.quota
        status.store_used_bytes, status.store_quota_bytes = quota.used_bytes, quota.store_bytes
        status.leader_overridden = seat.head.overridden
        own = (alert for alert in self._node.alerts if alert.labels.get("namespace", seat.namespace) == seat.namespace)
        status.alerts.extend(own)
        status.clock.CopyFrom(self._node.clock.message())
        return status

    async def AcceptClock(self, seat: Seat, request: api.AcceptClockRequest) -> api.Clock:
        self._node.clock.accept()
        for each in list(self._node.seats.values()):
            if each.leader is not None:
                await each.leader.ask(lambda batch: None)  # Any commit stores the clock's latch.
        return self._node.clock.message()

    async def OverrideClock(self, seat: Seat, request: api.OverrideClockRequest) -> api.Clock:
        limits.check_duration(request.for_us, "an override", most_us=DAY_US)
        self._node.clock.override(request.for_us, request.by[: limits.NAME_BYTES] or "an operator")
        return self._node.clock.message()

    async def ResumeDispatch(self, seat: Seat, request: api.ResumeDispatchRequest) -> api.ResumeDispatchResponse:
        return api.ResumeDispatchResponse(changed=await (await seat.lead()).ask(rewind.resume))

    async def Backup(self, namespace: str, request: api.BackupRequest) -> AsyncGenerator[api.BackupPart, None]:
        only = namespace if request.this_namespace_only else None
        async with contextlib.aclosing(backup.read_store(self._node.store, only)) as pages:
            async for page in pages:
                yield api.BackupPart(page=page.SerializeToString())


def _schedule_result(batch: Batch | None, schedule: Schedule, changed: bool = False) -> api.ScheduleResult:
    """Without a batch, the schedule is only planned."""
    result = api.ScheduleResult(changed=changed)
    views.describe_schedule(schedule, batch.state.next_at(schedule) if batch else None, result.schedule)
    return result


def _id(id: str) -> str:
    limits.check_length(id, "the id", 2 * limits.NAME_BYTES)
    return id


async def _each(
    leader: Leader,
    items: Sequence[Item],
    decide: Callable[[Batch, Item], Result],
    result: type[Result],
    *,
    heartbeat: bool = False,
) -> list[Result]:
    limits.check_count(len(items), limits.ITEMS_PER_CALL, "items in one call")

    def command(item: Item) -> Callable[[Batch], Result]:
        return lambda batch: decide(batch, item)

    results = [
        result(error=codes.encode_error(outcome)) if isinstance(outcome, ClockfenceError) else outcome
        for outcome in await leader.ask_each(map(command, items), leader.inbox.heartbeats if heartbeat else None)
    ]
    if staging.are_small(results):
        return results
    del results[staging.fitting(results) :]
    await staging.unstage(leader, *results)
    again = result(error=codes.encode_error(Unavailable("the answer is full; ask for this item again")))
    return results + [again] * (len(items) - len(results))


async def _run_after(leader: Leader, command: Callable[[Batch], Run]) -> api.RunResult:
    result = await leader.ask(lambda batch: api.RunResult(run=views.run_message(command(batch), batch.now)))
    await staging.unstage(leader, result)
    return result


async def _hold(signal: asyncio.Event, hold_us: int) -> None:
    async with door.aside():
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(hold_us, _MAX_HOLD_US) / SECOND_US):
                await signal.wait()
