"""A model's answers and a tool's results, to and from JSON."""

import json
from collections.abc import Iterator
from typing import Any

from agents import FunctionTool, ItemHelpers, Model, ModelBehaviorError, ModelResponse
from agents.items import TResponseStreamEvent
from agents.usage import deserialize_usage, serialize_usage
from openai.types import responses
from pydantic_core import to_jsonable_python

_RECORDED_EVENTS: dict[str, Any] = {
    "response.output_item.done": responses.ResponseOutputItemDoneEvent,
    "response.completed": responses.ResponseCompletedEvent,
    "response.incomplete": responses.ResponseIncompleteEvent,
}
_PLAIN_FIELDS = ("response_id", "request_id", "raw_usage", "checkpoint_reason", "end_turn")


def _dump(item: Any) -> Any:
    return item.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)


def dump_response(response: ModelResponse) -> dict[str, Any]:
    output = [_dump(item) for item in response._ordered_output()]
    plain = {field: getattr(response, field) for field in _PLAIN_FIELDS}
    return {"output": output, "usage": serialize_usage(response.usage), **plain}


def load_response(record: dict[str, Any]) -> ModelResponse:
    """The OpenAI client does not validate what a provider sends, so a record is not validated either."""
    output = responses.Response.model_construct(output=record["output"]).output
    plain = {field: record[field] for field in _PLAIN_FIELDS}
    return ModelResponse._from_provider_output(output=output, usage=deserialize_usage(record["usage"]), **plain)


class StreamRecord:
    """Keeps the finished items of a stream, and its end. One event for each token could outgrow a step."""

    def __init__(self) -> None:
        self._events: list[Any] = []
        self._decision: dict[str, Any] | None = None
        self._last = "nothing"

    def add(self, event: TResponseStreamEvent) -> None:
        self._last = event.type
        if event.type in _RECORDED_EVENTS:
            self._events.append(_dump(event))
        control = getattr(event, "_agents_control", None)
        decision = {field: getattr(control, field, None) for field in ("checkpoint_reason", "end_turn")}
        is_paused = event.type == "response.incomplete" and decision["checkpoint_reason"]
        if (event.type == "response.completed" or is_paused) and not getattr(control, "rejected", False):
            self._decision = decision

    def dump(self) -> dict[str, Any]:
        """A stream without an answer fails its step. If it were recorded, no later attempt could ask again."""
        if self._decision is None:
            raise ModelBehaviorError(f"the model's stream ended with {self._last}, and without an answer")
        return {"events": self._events, "decision": self._decision}


def load_stream(record: dict[str, Any]) -> Iterator[TResponseStreamEvent]:
    for fields in record["events"]:
        event = _RECORDED_EVENTS[fields["type"]].model_construct(**fields)
        if isinstance(event, responses.ResponseOutputItemDoneEvent):
            yield from _whole_texts(event)
        elif any(value is not None for value in record["decision"].values()):
            event = Model.with_turn_decision(event, **record["decision"])
        yield event


def _whole_texts(done: responses.ResponseOutputItemDoneEvent) -> Iterator[TResponseStreamEvent]:
    """Code that reads a stream's text looks for deltas, so each text comes as one."""
    if not isinstance(done.item, responses.ResponseOutputMessage):
        return
    for index, part in enumerate(done.item.content):
        if isinstance(part, responses.ResponseOutputText):
            yield responses.ResponseTextDeltaEvent.model_construct(
                type="response.output_text.delta",
                delta=part.text,
                item_id=done.item.id,
                output_index=done.output_index,
                content_index=index,
                sequence_number=done.sequence_number,
                logprobs=[],
            )


def dump_result(tool: FunctionTool, result: object) -> Any:
    """The JSON from which the framework makes the same message for the model as from `result` itself."""
    if tool._output_type_adapter is not None and not isinstance(result, str):
        return tool._output_type_adapter.dump_python(result, mode="json", by_alias=True, warnings=False)
    if tool.output_json_schema is not None or ItemHelpers._convert_tool_output_as_structured(result) is not None:
        return to_jsonable_python(result, fallback=str)
    return result if _is_plain_json(result) else str(result)


def _is_plain_json(value: object) -> bool:
    try:
        return repr(json.loads(json.dumps(value, allow_nan=False))) == repr(value)
    except (TypeError, ValueError):
        return False
