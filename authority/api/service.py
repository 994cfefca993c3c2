"""The Authority service. Each method is one RPC of protos/clockfence/v1/authority.proto, called by the gateway."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import TypeVar

from authority.api import admission, large_values, listing, run_streams
from authority.clock.units import DAY_US, SECOND_US
from authority.core import commands
from authority.core.commands import Command
from authority.core.dispatch.named_leases import holder_digest
from authority.core.guards import holding
from authority.core.guards.validate import check_entry, holder_id
from authority.core.model import limits, values
from authority.core.model.values import LargeValue
from authority.core.runs import requests
from authority.core.schedules import backfill
from authority.core.schedules.relaying import Handover
from authority.core.schedules.validate import validate
from authority.node.elector import Elector
from authority.node.inbox import Lane
from authority.node.leader import Following, Leader
from authority.node.node import Node
from worker_sdk import codes
from worker_sdk.errors import ClockfenceError, InvalidRequest, Unavailable
from worker_sdk.values import MAX_NUMBERED_NAME_BYTES
from worker_sdk.wire import authority_pb2 as api
from worker_sdk.wire import types_pb2 as types

Result = TypeVar("Result", api.ScheduleResult, api.RunResult, api.LeaseResult, api.MessageResult)

_LONGEST_WAIT_US = 30 * SECOND_US


class AuthorityService:
    def __init__(self, node: Node) -> None:
        self._node = node

    # Schedules.

    async def CreateSchedules(self, elector: Elector, request: api.CreateSchedulesRequest) -> api.ScheduleResults:
        leader = await elector.lead()
        creations: list[Command[api.ScheduleResult]] = []
        payloads: dict[str, LargeValue] = {}  # Items with the same large payload store it once.
        for item in request.items:
            try:
                wanted = validate(item)
            except ClockfenceError as error:
                creations.append(commands.Refuse(error))
                continue
            if payload := wanted.large_payload:
                wanted = wanted._replace(large_payload=payloads.setdefault(payload.reference, payload))
            creations.append(commands.CreateSchedule(wanted))
        return api.ScheduleResults(items=await _each(leader, creations, api.ScheduleResult))

    async def RelaySchedules(self, elector: Elector, request: api.RelaySchedulesRequest) -> api.RelayResults:
        leader = await elector.lead()
        handover = Handover()
        relayed: list[Command[api.RelayResult]] = []
        for item in request.items:
            try:
                relayed.append(commands.RelaySchedule(validate(item.request), item.waited_us, handover))
            except ClockfenceError as error:
                relayed.append(commands.Refuse(error))
        results = [
            api.RelayResult(error=codes.encode_error(outcome)) if isinstance(outcome, ClockfenceError) else outcome
            for outcome in await leader.ask_each(relayed)
        ]
        return api.RelayResults(items=results)

    async def GetSchedules(self, elector: Elector, request: api.GetRequest) -> api.ScheduleResults:
        gets = [commands.GetSchedule(id) for id in request.ids]
        return api.ScheduleResults(items=await _each(await elector.lead(), gets, api.ScheduleResult))

    async def ChangeSchedules(self, elector: Elector, request: api.ChangeSchedulesRequest) -> api.ScheduleResults:
        changes = [commands.ChangeSchedule(item) for item in request.items]
        return api.ScheduleResults(items=await _each(await elector.lead(), changes, api.ScheduleResult))

    async def ListSchedules(self, elector: Elector, request: api.ListSchedulesRequest) -> api.SchedulePage:
        return await listing.list_schedules(await elector.lead(), request)

    async def CountSchedules(self, elector: Elector, request: api.ListSchedulesRequest) -> api.Count:
        return await listing.count(await elector.lead(), listing.list_schedules, request)

    async def TriggerSchedule(self, elector: Elector, request: api.TriggerScheduleRequest) -> api.RunResult:
        return await _one(await elector.lead(), commands.TriggerSchedule(request))

    async def BackfillSchedule(
        self, elector: Elector, request: api.BackfillScheduleRequest
    ) -> api.BackfillScheduleResponse:
        leader = await elector.lead()
        plan = await leader.ask(commands.PlanBackfill(request))
        if not plan.boundaries:
            return api.BackfillScheduleResponse()
        since = api.ListRunsRequest(schedule_id=plan.task_id, since_us=request.start_us)
        async for run in listing.all_runs(leader, since):
            if run.span.count and (run.attempt or not codes.RUN_STATES.member(run.state).finished):
                backfill.leave_out_coalesced(plan, run)
        await leader.ask(commands.CheckRoomForBackfill(request, plan))
        run_ids = await leader.ask_all(commands.Backfill(request, plan, boundary) for boundary in plan.boundaries)
        return api.BackfillScheduleResponse(run_ids=filter(None, run_ids))

    # Runs.

    async def GetRuns(self, elector: Elector, request: api.GetRequest) -> api.RunResults:
        gets = [commands.GetRun(id) for id in request.ids]
        return api.RunResults(items=await _each(await elector.lead(), gets, api.RunResult))

    async def ChangeRuns(self, elector: Elector, request: api.ChangeRunsRequest) -> api.RunResults:
        changes = [commands.ChangeRun(item) for item in request.items]
        return api.RunResults(items=await _each(await elector.lead(), changes, api.RunResult))

    async def ListRuns(self, elector: Elector, request: api.ListRunsRequest) -> api.RunPage:
        return await listing.list_runs(await elector.lead(), request)

    async def CountRuns(self, elector: Elector, request: api.ListRunsRequest) -> api.Count:
        return await listing.count(await elector.lead(), listing.list_runs, request)

    async def WaitRun(self, elector: Elector, request: api.WaitRunRequest) -> api.RunResult:
        """Until the run is at rest, this neither commits nor keeps another call of its connection waiting."""
        leader = await elector.lead()
        async with admission.stepping_aside():
            with leader.listening(request.id) as news:
                result = await leader.ask(commands.PeekAtRun(request.id))
                if result is not None and request.hold_us > 0:
                    await _wait(news, request.hold_us)
                    result = await leader.ask(commands.PeekAtRun(request.id))
            if result is None:
                result = await leader.ask(commands.RequireRun(request.id))
        await large_values.fill_in(leader, result)
        return result

    async def ListSteps(self, elector: Elector, request: api.ListStepsRequest) -> api.StepPage:
        page = await listing.list_steps(await elector.lead(), request)
        if not request.all_kinds:
            known = [step for step in page.items if step.kind <= types.STEP_KIND_EVENT]
            return api.StepPage(items=known, next_page=page.next_page, only_changes=page.only_changes)
        return page

    async def ResolveEffect(self, elector: Elector, request: api.ResolveEffectRequest) -> api.RunResult:
        limits.check_name(request.effect, "the effect's name")
        values.check(request.result_json, "the result")
        request.result_json, large_result = values.split(request.result_json)
        return await _one(await elector.lead(), commands.ResolveEffect(request, large_result))

    async def SendEvent(self, elector: Elector, request: api.SendEventRequest) -> api.SendEventResponse:
        limits.check_name(request.name, "the event's name")
        values.check(request.value_json, "the event's value")
        request.value_json, large_value = values.split(request.value_json)
        leader = await elector.lead()
        return api.SendEventResponse(accepted=await leader.ask(commands.SendEvent(request, large_value)))

    async def SendMessages(self, elector: Elector, request: api.SendMessagesRequest) -> api.MessageResults:
        sends = [_sending(message) for message in request.items]
        return api.MessageResults(items=await _each(await elector.lead(), sends, api.MessageResult))

    async def ReadStream(self, elector: Elector, request: api.ReadStreamRequest) -> api.StreamPage:
        if request.after < 0:
            raise InvalidRequest(f"after must be an offset, or zero for the start, not {request.after}")
        leader = await elector.lead()
        async with admission.stepping_aside():
            with leader.listening(Following(request.run_id)) as news:
                end = await leader.ask(commands.PeekAtStreamEnd(request.run_id))
                if end is not None and end.length <= request.after and request.hold_us > 0:
                    await _wait(news, request.hold_us)
                    end = await leader.ask(commands.PeekAtStreamEnd(request.run_id))
            if end is None:
                end = await leader.ask(commands.GetStreamEnd(request.run_id))
        return await run_streams.read(leader, request.run_id, request.after, end)

    async def Explain(self, elector: Elector, request: api.ExplainRequest) -> api.ExplainResponse:
        leader = await elector.lead()
        answer = await leader.ask(commands.Explain(request.id))
        await large_values.fill_in(leader, answer)
        return answer

    # Named leases.

    async def AcquireLease(self, elector: Elector, request: api.LeaseRequest) -> api.LeaseResult:
        leader = await elector.lead()
        acquire = commands.AcquireLease(request)
        with leader.listening((request.name, holder_digest(request))) as news:
            if token := await leader.ask(acquire):
                return api.LeaseResult(token=token)
            asked_us = request.hold_us if request.HasField("hold_us") else _LONGEST_WAIT_US
            await _wait(news, min(request.ttl_us // 3, asked_us))
        return api.LeaseResult(token=await leader.ask(acquire) if news.is_set() else 0)

    async def RenewLeases(self, elector: Elector, request: api.LeaseRequests) -> api.LeaseResults:
        renewals = [commands.RenewLease(item) for item in request.items]
        return api.LeaseResults(items=await _each(await elector.lead(), renewals, api.LeaseResult, Lane.HEARTBEATS))

    async def ReleaseLeases(self, elector: Elector, request: api.LeaseRequests) -> api.LeaseResults:
        releases = [commands.ReleaseLease(item) for item in request.items]
        return api.LeaseResults(items=await _each(await elector.lead(), releases, api.LeaseResult))

    async def CheckToken(self, elector: Elector, request: api.CheckTokenRequest) -> api.CheckTokenResponse:
        leader = await elector.lead()
        return api.CheckTokenResponse(current=await leader.ask(commands.CheckToken(request)))

    async def ListLeases(self, elector: Elector, request: api.ListByNameRequest) -> api.LeasePage:
        leader = await elector.lead()
        return await leader.ask(commands.ListLeases(request))

    # Workers.

    async def ListWorkers(self, elector: Elector, request: api.ListByNameRequest) -> api.WorkerPage:
        leader = await elector.lead()
        return await leader.ask(commands.ListWorkers(request))

    # Guards.

    async def EnterGuard(self, elector: Elector, request: api.EnterGuardRequest) -> api.EnterGuardResponse:
        entry = check_entry(request)
        leader = await elector.lead()
        while True:
            answer = await leader.ask(commands.EnterGuard(entry))
            # A later command in the same batch may have ended the lease, and another holder may have got its token.
            if not answer.HasField("delivery") or holding.held_run(leader.state, entry.worker, answer.delivery.lease):
                await large_values.fill_in(leader, answer)
                return answer

    async def RenewGuard(self, elector: Elector, request: api.RenewGuardRequest) -> api.RenewGuardResponse:
        renewal = commands.RenewGuard(holder_id(request.holder), request.lease)
        limits.check_id(request.lease.run_id)
        leader = await elector.lead()
        return api.RenewGuardResponse(clock_trusted=await leader.ask(renewal, Lane.HEARTBEATS))

    async def RecordInGuard(self, elector: Elector, request: api.RecordInGuardRequest) -> api.RecordInGuardResponse:
        record = commands.RecordInGuard(holder_id(request.holder), requests.check(request.request))
        leader = await elector.lead()
        answer = await leader.ask(record, Lane.WORKERS)
        await large_values.fill_in(leader, answer.reply)
        return answer

    # The node.

    async def GetClock(self, elector: Elector, request: api.GetClockRequest) -> api.Clock:
        await elector.placed()  # By then, a latch that the store has is known.
        return self._node.clock.message()

    async def GetStatus(self, elector: Elector, request: api.GetStatusRequest) -> api.Status:
        await elector.placed()
        node = self._node
        status = api.Status()
        if (leader := elector.leader) is not None:
            with contextlib.suppress(Unavailable):
                status = await leader.ask(commands.GetStatus())
                status.leading = True
        status.namespace = elector.namespace
        status.store = node.store.name
        status.store_problem = elector.store_problem
        status.store_used_bytes = node.quota.used_bytes
        status.store_quota_bytes = node.quota.store_bytes
        status.leader = elector.leader_address
        status.leader_overridden = elector.head.overridden
        status.authority_version = elector.head.term
        status.held = elector.head.held
        status.alerts.extend(one for one in node.alerts if one.labels.get("namespace") in (None, elector.namespace))
        status.clock.CopyFrom(node.clock.message())
        return status

    async def AcceptClock(self, elector: Elector, request: api.AcceptClockRequest) -> api.Clock:
        self._node.clock.accept()
        await self._store_clock()
        return self._node.clock.message()

    async def OverrideClock(self, elector: Elector, request: api.OverrideClockRequest) -> api.Clock:
        limits.check_duration(request.for_us, "an override", most_us=DAY_US)
        self._node.clock.override(request.for_us, request.by[: limits.NAME_BYTES] or "an operator")
        return self._node.clock.message()

    async def ResumeDispatch(self, elector: Elector, request: api.ResumeDispatchRequest) -> api.ResumeDispatchResponse:
        leader = await elector.lead()
        return api.ResumeDispatchResponse(changed=await leader.ask(commands.ResumeDispatch()))

    async def _store_clock(self) -> None:
        for elector in list(self._node.electors.values()):
            if elector.leader is not None:
                await elector.leader.ask(commands.Commit())


def _sending(message: api.SendMessage) -> Command[api.MessageResult]:
    try:
        limits.check_id(message.run_id)
        limits.check_name(message.topic, "the topic", MAX_NUMBERED_NAME_BYTES)
        limits.check_name(message.id, "the message's id")
        values.check(message.value_json, "the message")
    except ClockfenceError as error:
        return commands.Refuse(error)
    message.value_json, large_value = values.split(message.value_json)
    return commands.SendMessage(message, large_value)


async def _each(
    leader: Leader, items: Sequence[Command[Result]], result: type[Result], lane: Lane = Lane.CLIENTS
) -> list[Result]:
    """One result for each command. A refusal is a result too."""
    results = [
        result(error=codes.encode_error(outcome)) if isinstance(outcome, ClockfenceError) else outcome
        for outcome in await leader.ask_each(items, lane)
    ]
    if large_values.are_small(results):
        return results
    del results[large_values.fitting(results) :]
    await large_values.fill_in(leader, *results)
    again = result(error=codes.encode_error(Unavailable("the answer is full; ask for this item again")))
    return results + [again] * (len(items) - len(results))


async def _one(leader: Leader, command: Command[api.RunResult]) -> api.RunResult:
    result = await leader.ask(command)
    await large_values.fill_in(leader, result)
    return result


async def _wait(news: asyncio.Event, most_us: int) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(min(most_us, _LONGEST_WAIT_US) / SECOND_US):
            await news.wait()
