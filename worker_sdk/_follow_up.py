"""The effects that act on Clockfence itself: `run.schedule`, `run.send` and `run.spawn`."""

from typing import TYPE_CHECKING, cast

from worker_sdk import tracing
from worker_sdk._calls import build
from worker_sdk._effect import Permit
from worker_sdk.errors import ClockfenceError, InvalidRequest, NotPerformed, Unavailable
from worker_sdk.options import Action, Options, Payload, SpawnOptions, creation
from worker_sdk.records import Schedule
from worker_sdk.values import duration_us
from worker_sdk.wire import authority_pb2 as api
from worker_sdk.wire import worker_pb2 as work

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


async def send(run: "Run", name: str, message: api.SendMessage) -> None:
    async def deliver(permit: Permit) -> None:
        message.id = permit.idempotency_key
        try:
            await run.client.calls.send_message(message)
        except Unavailable:
            raise
        except ClockfenceError as refusal:
            raise NotPerformed(str(refusal)) from refusal

    try:
        await run.effect(name, deliver, idempotent=True)
    except NotPerformed as error:
        raise error.__cause__ or error from None


def child_request(
    action: Action[Payload], payload: Payload | None, options: SpawnOptions, detached: bool
) -> work.Child:
    if unknown := options.keys() - SpawnOptions.__optional_keys__:
        known = ", ".join(sorted(SpawnOptions.__optional_keys__))
        raise InvalidRequest(f"a child takes no option {min(unknown)!r}; its options are {known}")
    rest = cast(Options, {name: value for name, value in options.items() if name != "delay"})
    request = creation({"delay_us": duration_us(options.get("delay") or 0, "the delay")}, action, payload, rest)
    id = request.id if request.HasField("id") else None
    return build(work.Child, id=id, definition=request.definition, detached=detached)


async def refuse_to_spawn(permit: Permit) -> None:
    """The authority spawns a child itself. Only one that knows nothing of children gives a permit."""
    raise NotPerformed("the authority is too old to spawn children. Upgrade it", final=True)
