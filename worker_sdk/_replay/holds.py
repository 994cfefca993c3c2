"""The reasons for which a replay stops and waits for an operator."""

from worker_sdk._code import Code
from worker_sdk._replay.history import History
from worker_sdk.wire import types_pb2 as types

NAMES_SHOWN = 10


def for_new_effect(name: str, history: History, handler: Code) -> types.Hold | None:
    """Rule 5. None if the effect may begin."""
    suspects = history.effects_that_forbid_new_ones(handler.version, handler.strict)
    if not suspects:
        return None
    cause = _cause(suspects, handler)
    skipped = [step.name for step in suspects[:NAMES_SHOWN]]
    listed = ", ".join(map(repr, skipped)) + (" and others" if len(suspects) > NAMES_SHOWN else "")
    detail = f"the handler {cause}, and asks for the new effect {name!r} without having replayed {listed}"
    cause_code = types.Hold.CAUSE_EFFECTS_SKIPPED
    return types.Hold(cause=cause_code, name=name, skipped=skipped, version=handler.version, detail=detail)


def _cause(suspects: list[types.Step], handler: Code) -> str:
    if versions := {step.version for step in suspects} - {"", handler.version}:
        return f"has changed from version {min(versions)} to {handler.version}"
    if handler.strict:
        return "is strict"
    if any(step.follows_timeout for step in suspects):
        return "acted on a timeout outside any durable call, which has not run out again"
    return "has a branch that is taking too long to replay"


def for_skipped_messages(name: str, skipped: list[str], handler: Code) -> types.Hold:
    """Continuing as new would forget the messages. Delivering them again could repeat what they led to."""
    detail = f"the handler continues as new without having replayed the message {skipped[0]!r}, which it had received"
    cause = types.Hold.CAUSE_EFFECTS_SKIPPED
    return types.Hold(cause=cause, name=name, skipped=skipped[:NAMES_SHOWN], version=handler.version, detail=detail)


def for_misfit(name: str, why: str) -> types.Hold:
    return types.Hold(cause=types.Hold.CAUSE_VALUE_MISFIT, name=name, detail=why)


def for_lost_result(name: str, why: str) -> types.Hold:
    """Rule 6."""
    detail = f"the handler needs the result of the effect {name!r}, which is lost: {why}"
    return types.Hold(cause=types.Hold.CAUSE_RESULT_LOST, name=name, detail=detail)


def for_lost_failure(name: str, why: str) -> types.Hold:
    detail = f"the pinned failure of {name!r} cannot be replayed in full: {why}"
    return types.Hold(cause=types.Hold.CAUSE_FAILURE_LOST, name=name, detail=detail)
