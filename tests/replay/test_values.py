"""Rules 6 and 7: values keep their types, a first pass gets what a replay will, and a lost one is never None."""

import dataclasses
import json
import subprocess
import sys
import threading
from collections.abc import Awaitable
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial, wraps
from typing import Any
from uuid import UUID

import pydantic
import pytest

from worker_sdk import Conflict, InvalidRequest, Worker


class Receipt(pydantic.BaseModel):
    total: Decimal = pydantic.Field(alias="Total")
    at: datetime


class Login(pydantic.BaseModel):
    key: pydantic.SecretStr


@dataclasses.dataclass
class Ticket:
    id: UUID
    cents: int
    extra: Any = None


NOON = datetime(2027, 1, 4, 12, tzinfo=UTC)
RECEIPT = Receipt(Total=Decimal("19.90"), at=NOON)
TICKET = Ticket(UUID(int=7), 1990)
TYPED = [
    (RECEIPT, Receipt),
    (TICKET, Ticket),
    (NOON, datetime),
    (Decimal("1.50"), Decimal),
    (UUID(int=1), UUID),
    ({"a": [RECEIPT]}, dict[str, list[Receipt]]),
    ((1, {2}), tuple[int, set[int]]),
    (None, Receipt | None),
]


@pytest.mark.parametrize(("value", "kind"), TYPED, ids=repr)
def test_a_value_comes_back_as_its_annotation_or_returns_says(job, value, kind):
    passes = []

    def annotated(*args) -> kind:
        return value

    def awaitable() -> Awaitable[kind]:
        return plain()

    async def plain(*args):
        return value

    async def handler(run):
        got = [
            await run.step("annotated", partial(annotated, 1)),
            await run.step("awaitable", awaitable),
            await run.step("told", plain, returns=kind),
            await run.effect("effect", annotated),
            await run.effect("told effect", plain, returns=kind),
        ]
        passes.append(got)
        await run.sleep("nap", 1)

    job.start(handler)
    assert passes == [[value] * 5] * 2


def test_a_value_without_a_type_is_plain_json_on_the_first_pass_too(job):
    passes = []

    def wrongly_annotated() -> str:
        return 1, TICKET

    async def handler(run):
        passes.append(await run.step("look", wrongly_annotated))
        await run.sleep("nap", 1)

    job.start(handler)
    assert passes == [[1, {"id": str(TICKET.id), "cents": 1990, "extra": None}]] * 2


@pytest.mark.parametrize("plain", [False, True])
def test_a_payload_an_event_and_a_result_keep_their_types(kit, plain):
    worker, got = Worker(), []

    async def with_awaits(run, ticket: "Ticket") -> Receipt:
        got.append(ticket)
        return await run.wait_for_event("paid", returns=Receipt)

    def without(run, ticket: Ticket) -> Receipt:
        got.append(ticket)
        return run.wait_for_event("paid", returns=Receipt)

    handler = worker.handler("refund")(without if plain else with_awaits)
    kit.add_worker(worker)
    kit.client.enqueue(handler, TICKET, id="job")
    kit.client.send_event("job", "paid", RECEIPT)
    assert kit.client.wait("job", returns=Receipt).result == RECEIPT
    assert kit.client.get_run("job").result == {"total": "19.90", "at": "2027-01-04T12:00:00Z"}
    assert got == [TICKET]


def test_a_second_parameter_with_a_default_is_left_alone(job):
    assert job.start(lambda run, tenant="acme": tenant, "payload").result == "acme"


def test_a_payload_that_does_not_fit_fails_the_run_at_once(kit, job):
    async def handler(run, ticket: Ticket):
        job.tries.append("started")

    run = job.start(handler, {"id": str(TICKET.id), "cents": "many"})
    assert "the payload does not fit its type: the field 'cents'" in run.error
    assert run.attempt == 1
    assert job.tries == []
    with pytest.raises(InvalidRequest, match="the field 'id'"):
        kit.client.enqueue(handler, {"cents": 1})
    with pytest.raises(InvalidRequest, match="'print' is not a registered handler"):
        kit.client.enqueue(print)


@pytest.mark.parametrize(
    ("result", "returns", "words"),
    [
        ({"rows": [1, Ticket(UUID(int=1), 1, threading.Lock())]}, None, "in the field 'rows.1.extra'"),
        (Ticket(UUID(int=1), 1, threading.Lock()), Ticket, "in the field 'extra'"),
        ({"score": float("nan")}, None, "in the field 'score'"),
        ({"Total": "much", "at": NOON}, Receipt, "the field 'Total'"),
        (Login(key="hunter2"), Login, "the field 'key' is a secret"),
        ("x" * 2**21, None, "the limit is 2 MiB"),
    ],
    ids=["nested", "typed", "not a number", "misfit", "secret", "too large"],
)
def test_a_step_result_that_cannot_be_stored_fails_the_run_at_once_even_if_caught(job, result, returns, words):
    async def handler(run):
        try:
            await run.step("model", lambda: job.tries.append("model") or result, returns=returns)
        except Exception:
            await run.effect("fallback", job.pays("fallback"))

    run = job.start(handler)
    assert run.state == "FAILED"
    assert words in run.error
    assert job.tries == ["model"]


USES = {
    "truth": bool,
    "attribute": lambda lost: lost.id,
    "default": lambda lost: getattr(lost, "id", None),
    "item": lambda lost: lost["id"],
    "equality": lambda lost: lost == "ok",
    "text": lambda lost: f"{lost}",
    "type": lambda lost: isinstance(lost, dict),
    "json": json.dumps,
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_any_use_of_a_lost_result_holds_the_run_even_if_caught(job, use):
    async def handler(run):
        receipt = await run.effect("card", lambda permit: threading.Lock())
        try:
            use(receipt)
        except Exception:
            await run.effect("voucher", job.pays("voucher"))

    assert job.start(handler).held_at == "card"
    assert job.paid == []


@pytest.mark.parametrize("plain", [False, True])
def test_a_lost_result_that_is_ignored_costs_nothing(job, plain):
    async def with_awaits(run):
        await run.gather(run.effect("card", lambda permit: threading.Lock()))
        await run.sleep("nap", 1)

    def without(run):
        run.effect("card", lambda permit: threading.Lock())
        run.sleep("nap", 1)

    run = job.start(without if plain else with_awaits)
    assert run.state == "SUCCEEDED"
    assert run.attempt == 1
    assert job.step("card").lost


@pytest.mark.parametrize("result", [threading.Lock(), {"Total": "much"}], ids=["unstorable", "misfit"])
def test_an_operator_supplies_a_lost_result(kit, job, result):
    def handler(run):
        return run.effect("card", lambda permit: job.paid.append("card") or result, returns=Receipt)

    job.start(handler)
    assert "give its result" in kit.client.explain("job").why
    with pytest.raises(Conflict, match="only its result is lost"):
        kit.client.resolve("job", "card", performed=False)
    kit.client.resolve("job", "card", performed=True, result=RECEIPT)
    assert kit.client.wait("job", returns=Receipt).result == RECEIPT
    assert job.paid == ["card"]


def test_pydantic_is_imported_only_for_a_type_that_needs_it():
    script = """
import datetime, sys
from authority.testing import Kit
from worker_sdk import Worker

def plain() -> dict[str, list[int]]:
    return {}

worker = Worker()
worker.handler("plain")(lambda run, payload: run.step("s", plain))
worker.handler("dated")(lambda run: run.step("s", datetime.date.today))
with Kit() as kit:
    kit.add_worker(worker)
    print(kit.client.wait(kit.client.enqueue("plain").run_id).state, "pydantic" in sys.modules)
    sys.modules["pydantic"] = None
    print(kit.client.wait(kit.client.enqueue("dated").run_id).error)
"""
    lines = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.splitlines()
    assert lines[0] == "SUCCEEDED False"
    assert lines[1].endswith("install Clockfence with its `pydantic` extra")


def decorated(fn, *supplied, convert=lambda result: result):
    @wraps(fn)
    def wrapper(*args):
        return convert(fn(*args, *supplied))

    return wrapper


@pytest.mark.parametrize(("supplied", "result"), [((), 1990), ([Ticket(UUID(int=1), 5)], 5)])
def test_behind_a_decorator_the_second_parameter_gets_the_payload_unless_it_is_supplied(job, supplied, result):
    def handler(run, ticket: Ticket):
        return ticket.cents

    assert job.start(decorated(handler, *supplied), TICKET).result == result


def test_a_decorator_that_turns_a_result_into_json_overrides_the_annotation(job):
    passes = []

    def make(*permit) -> Ticket:
        return Ticket(None, 1)

    def handler(run):
        passes.append(
            [call(call.__name__, decorated(make, convert=dataclasses.asdict)) for call in (run.step, run.effect)]
        )
        run.sleep("nap", 1)

    job.start(handler)
    assert passes == [[{"id": None, "cents": 1, "extra": None}] * 2] * 2


def test_an_event_that_does_not_fit_holds_the_run_until_another_is_sent(kit, job):
    job.start(lambda run: run.wait_for_event("paid", returns=Receipt).total)
    kit.client.send_event("job", "paid", {"Total": "much"})
    assert "the field 'Total'" in job.advance(0).error
    kit.client.retry_run("job", from_step="paid")
    assert kit.client.send_event("job", "paid", RECEIPT)
    assert job.advance(0).result == "19.90"
