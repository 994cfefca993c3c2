"""`run.schedule`: making a schedule, as an idempotent effect."""

from typing import TYPE_CHECKING

from worker_sdk import tracing
from worker_sdk._effect import Permit
from worker_sdk.errors import ClockfenceError, NotPerformed, Unavailable
from worker_sdk.records import Schedule
from worker_sdk.wire import authority_pb2 as api

if TYPE_CHECKING:
    from worker_sdk.run import Run


async def schedule(run: "Run", name: str, request: api.CreateSchedule) -> Schedule:
    request.definition.dedupe = True  # A replay may send it again hours later.

    async def create(permit: Permit) -> str:
        request.call_id = permit.idempotency_key
        try:
            with tracing.scheduling(request.definition):
                result = await run.client.calls.create_schedule(request)
        except Unavailable:
            raise
        except ClockfenceError as refusal:
            raise NotPerformed(str(refusal)) from refusal
        result.schedule.definition.payload_json = ""  # The handler has it, and it may be large.
        return result.SerializeToString().hex()

    try:
        recorded = await run.effect(name, create, idempotent=True)
    except NotPerformed as error:
        raise error.__cause__ or error from None
    result = api.ScheduleResult.FromString(bytes.fromhex(recorded))
    result.schedule.definition.payload_json = request.definition.payload_json
    return Schedule.of(result.schedule, result.created)
