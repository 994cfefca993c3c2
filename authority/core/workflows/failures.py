"""`on_failure`: the run that is enqueued when another has failed or expired, and what it is told."""

import json
from hashlib import blake2b

from authority.core.model import values
from authority.core.model.definition import Definition
from authority.core.schedules import create, one_time
from authority.core.schedules.validate import validate
from authority.core.storage.transaction import Failure, Transaction
from worker_sdk.values import has_lost_its_result
from worker_sdk.wire import authority_pb2 as api
from worker_sdk.wire import types_pb2 as types


def enqueue_all(tx: Transaction) -> None:
    """Call it after the batch's last decision. If it raises NotRead, it has changed nothing.

    The namespace's limits do not apply, since each new run takes the place of one that has finished.
    """
    drafts = [_Draft(tx, failure) for failure in tx.failures]
    texts = iter(tx.find_values([text for draft in drafts for text in draft.texts]))
    for draft in drafts:
        _enqueue(tx, draft.failure, draft.payload_json([next(texts) for _ in draft.texts]))
    tx.failures.clear()


class _Draft:
    """A payload with all that fits into its room. A value that is left out is absent, and is never null."""

    def __init__(self, tx: Transaction, failure: Failure) -> None:
        run = failure.run
        self.failure = failure
        self.texts: list[str] = []  # The values to put in, as records hold them.
        self._places: list[tuple[dict[str, object], str]] = []
        self._effects: list[dict[str, object]] = []
        self._payload: dict[str, object] = {
            "run_id": run.id,
            "action": run.definition.action,
            "state": str(failure.state),
            "error": failure.error,
            "effects": self._effects,
            "complete": not run.continuations,  # Continuing as new forgets the effects before it.
        }
        self._room_bytes = failure.payload_bytes - len(_encode(self._payload).encode())
        performed = [step for step in tx.find_performed_effects(run) if self._add_effect(step)]
        for step, effect in zip(performed, self._effects, strict=True):
            self._add_value(effect, "input", step.input_json)
            if has_lost_its_result(step):
                self._payload["complete"] = False
            else:
                self._add_value(effect, "result", step.result_json)
        self._add_value(self._payload, "payload", run.definition.message().payload_json)

    def _add_effect(self, step: types.Step) -> bool:
        effect: dict[str, object] = {"name": step.name, "idempotency_key": step.idempotency_key}
        if fits := self._take_room(len(_encode(effect).encode())):
            self._effects.append(effect)
        return fits

    def _add_value(self, holder: dict[str, object], name: str, text: str) -> None:
        if self._take_room(len(name) + (values.referenced_bytes(text) or len(text.encode()))):
            self.texts.append(text)
            self._places.append((holder, name))

    def _take_room(self, size_bytes: int) -> bool:
        size_bytes += len('"":null,')
        if size_bytes > self._room_bytes:
            self._payload["complete"] = False
            return False
        self._room_bytes -= size_bytes
        return True

    def payload_json(self, texts: list[str | None]) -> str:
        for (holder, name), text in zip(self._places, texts, strict=True):
            if text is None:
                self._payload["complete"] = False
            else:
                holder[name] = _Verbatim(text or "null")
        return _encode(self._payload)


class _Verbatim(str):
    """JSON text that goes into the payload as it is, so that it keeps its size and its numbers."""


def _encode(value: object) -> str:
    if isinstance(value, _Verbatim):
        return value
    if isinstance(value, dict):
        return "{" + ",".join(f'"{name}":{_encode(part)}' for name, part in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_encode, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def _enqueue(tx: Transaction, failure: Failure, payload_json: str) -> None:
    failed = failure.run
    id = failed.failure_run_id
    asked = types.Definition(action=failure.enqueues, delay_us=0, labels=dict(failed.definition.labels))
    message = validate(api.CreateSchedule(call_id=id, definition=asked)).definition.message()
    message.payload_json, large_payload = values.split(payload_json)
    tx.store_value(large_payload, has_room=True)
    definition = Definition.of(message, blake2b(payload_json.encode(), digest_size=16).digest(), id, version=1)
    create.install(tx, None, definition, one_time.NewRun(id, None, is_id_unique=True), id)
    run = tx.state.runs[id]
    run.depth = failed.depth + 1
    tx.save_run(run)
    tx.log("failure_run_enqueued", run=failed.id, action=failure.enqueues, failure_run=id)
