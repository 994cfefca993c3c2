"""Keeps what Pydantic AI attaches to a model's error, so that a replay falls back to the same other model.

A pinned error keeps only its plain attributes, and the use of any other holds the run. So the
framework's objects are turned into text before the error leaves its step, and back afterwards.
"""

from functools import cache
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai import ModelResponse
from pydantic_ai._model_request_attempts import AttemptTiming
from pydantic_ai.messages import ModelRequestAttempt

from worker_sdk._replay.failures import leaves

_ATTACHMENTS: dict[str, Any] = {
    "_pydantic_ai_attempt_timing": AttemptTiming,
    "_pydantic_ai_failed_attempts": list[ModelRequestAttempt],
    "_pydantic_ai_partial_response": ModelResponse | None,
    "_pydantic_ai_streamed_before_failing": ModelResponse | bool | None,
}


@cache
def _adapter(attachment: str) -> TypeAdapter[Any]:
    return TypeAdapter(_ATTACHMENTS[attachment])


def pack(error: Exception) -> None:
    for attributes in map(vars, (error, *leaves(error))):
        for name in _ATTACHMENTS.keys() & attributes.keys():
            attributes[f"_packed{name}"] = _adapter(name).dump_json(attributes.pop(name), warnings=False).decode()


def unpack(error: Exception) -> None:
    for attributes in map(vars, (error, *leaves(error))):
        for name in _ATTACHMENTS:
            if f"_packed{name}" in attributes:
                attributes[name] = _adapter(name).validate_json(str(attributes.pop(f"_packed{name}")))
