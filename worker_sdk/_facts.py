"""What a handler is told about its run."""

from datetime import datetime
from typing import Any

from worker_sdk.records import Span, optional_instant
from worker_sdk.values import decode_json, instant
from worker_sdk.wire import worker_pb2 as work


class Facts:
    def __init__(self, delivery: work.Delivery) -> None:
        self._delivery = delivery
        self.id: str = delivery.lease.run_id
        self.payload: Any = decode_json(delivery.definition.payload_json)
        self.attempt: int = delivery.attempt
        self.token: int = delivery.lease.token

    @property
    def action(self) -> str:
        return self._delivery.definition.action

    @property
    def schedule_id(self) -> str:
        return self._delivery.schedule_id

    @property
    def parent_id(self) -> str | None:
        """Of the run that spawned this one."""
        return self._delivery.parent_id or None

    @property
    def labels(self) -> dict[str, str]:
        return dict(self._delivery.definition.labels)

    @property
    def fence_key(self) -> str:
        return self._delivery.fence_key

    @property
    def scheduled_at(self) -> datetime:
        """The boundary, in UTC. Use it where you would use "now": it is the same on every attempt."""
        return instant(self._delivery.scheduled_at_us)

    @property
    def zone(self) -> str | None:
        return self._delivery.definition.zone or None

    @property
    def expires_at(self) -> datetime | None:
        return optional_instant(self._delivery, "expires_at_us")

    @property
    def coalesced(self) -> Span | None:
        """The missed boundaries that this run stands for, if more than one."""
        return Span.of(self._delivery.span)
