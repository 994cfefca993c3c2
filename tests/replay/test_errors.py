"""A replayed error matches the same `except` clause, and reads the same."""

import dataclasses
import json
import subprocess
import sys
import urllib.error
from datetime import timedelta
from decimal import Decimal
from http import HTTPStatus
from types import SimpleNamespace

import pydantic
import pytest

from worker_sdk import NotPerformed
from worker_sdk._replay import failures
from worker_sdk.values import MAX_FAILURE_BYTES


class ApiError(Exception):
    def __init__(self, *, response):
        super().__init__()
        self.response = response

    def __str__(self):
        return f"status {self.response.status}"


def raised_by(fn):
    try:
        fn()
    except Exception as error:
        return error
    raise AssertionError("it did not raise")


def replayed(error):
    return failures.decode(failures.encode(error, __name__), __name__, lambda name, known: SimpleNamespace(**known))


ERRORS = [
    KeyError("sku"),
    ValueError("caf\u00e9 \udc80", 2, None),
    TimeoutError(),
    FileNotFoundError(2, "No such file", "report.csv"),
    NotPerformed("busy", retry_after=timedelta(seconds=3), final=True),
    ApiError(response=SimpleNamespace(status=429, socket=object())),
    subprocess.CalledProcessError(1, ["ls"]),
    urllib.error.HTTPError("http://127.0.0.1/", 404, "Not Found", {}, None),
    ExceptionGroup("two", [KeyError(1), ExceptionGroup("one", [OSError()])]),
    raised_by(lambda: json.loads("{")),
    raised_by(lambda: b"\xff".decode()),
    raised_by(lambda: pydantic.TypeAdapter(int).validate_python("x")),
]


@pytest.mark.parametrize("error", ERRORS, ids=lambda error: type(error).__name__)
def test_an_error_keeps_its_class_and_its_text(error):
    again = replayed(error)
    assert isinstance(again, type(error))
    assert type(again).__name__ == type(error).__name__
    assert str(again) == str(error)


def test_an_error_keeps_its_plain_attributes():
    assert replayed(ERRORS[3]).errno == 2
    assert replayed(ERRORS[4]).retry_after == timedelta(seconds=3)
    assert replayed(ERRORS[5]).response.status == 429
    assert replayed(ERRORS[-1]).errors()[0]["type"] == "int_parsing"


def test_a_huge_error_is_cut_to_the_limit_and_keeps_its_class():
    error = ExceptionGroup("many", [KeyError("\u20ac" * 100_000) for _ in range(20)])
    assert len(failures.encode(error, __name__)) <= MAX_FAILURE_BYTES
    assert replayed(error).subgroup(KeyError)


def test_a_class_that_is_not_loaded_is_never_imported():
    record = json.loads(failures.encode(KeyError("x"), __name__))
    record["classes"].insert(0, ["this", "Gone"])
    error = failures.decode(json.dumps(record), __name__, None)
    assert "this" not in sys.modules
    assert isinstance(error, KeyError)
    assert type(error).__name__ == "Gone"


def test_a_class_that_the_handler_defines_anew_on_each_pass_still_matches(job):
    async def handler(run):
        class Local(Exception):
            pass

        try:
            await run.step("quote", job.answers("quote", Local()))
        except Local:
            await run.sleep("nap", 1)
            return "caught"

    assert job.start(handler).result == "caught"


def test_using_a_part_of_an_error_that_was_not_stored_holds_the_run(kit, job):
    async def handler(run):
        try:
            await run.step("call", job.answers("call", ERRORS[5]))
        except ApiError as error:
            await run.sleep("nap", error.response.status)
            await run.effect("log", job.pays("log"), input=str(error.response.socket))

    run = job.start(handler, for_s=500)
    assert run.held_at == "call"
    assert "uses more of `response`" in run.error
    kit.client.retry_run("job", from_step="call")
    assert job.advance(1).state == "SUCCEEDED"
    assert job.paid == []


@dataclasses.dataclass(slots=True, frozen=True)
class Declined(NotPerformed):
    status: HTTPStatus
    amounts: dict[int, tuple[Decimal, bytes]]
    hint: str | None = None


def test_a_frozen_error_with_slots_keeps_values_that_json_lacks(job):
    error, caught = Declined(HTTPStatus.PAYMENT_REQUIRED, {1: (Decimal("1.50"), b"\xff")}), []

    async def handler(run):
        try:
            await run.effect("card", job.pays("card", error))
        except Declined as declined:
            caught.append(declined)
        await run.sleep("nap", 1)

    job.start(handler)
    assert caught == [error, error]
    assert caught[1] is not error
    assert caught[1].status is HTTPStatus.PAYMENT_REQUIRED
