"""Limits on how many runs of an action go at once, and on how fast they start."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

from worker_sdk._calls import build
from worker_sdk.errors import InvalidRequest
from worker_sdk.values import Duration, duration_us
from worker_sdk.wire import worker_pb2 as work

Limit = TypeVar("Limit", covariant=True)

Rate: TypeAlias = float | tuple[int, Duration]
"""Starts per second, or a pair of starts and a period."""


@dataclass(frozen=True, slots=True)
class Per(Generic[Limit]):
    """A limit that each value of a label has to itself, as in `Per("tenant", 2)`."""

    label: str
    limit: Limit


Concurrency: TypeAlias = int | Per[int] | list[int | Per[int]]
RateLimit: TypeAlias = Rate | Per[Rate] | list[Rate | Per[Rate]]


def declare(handler: work.Handler, concurrency: Concurrency | None, rate_limit: RateLimit | None) -> None:
    most, most_each = _split(concurrency, "concurrency")
    pace, pace_each = _split(rate_limit, "rate_limit")
    labels = {per.label for per in (most_each, pace_each) if per is not None}
    if len(labels) > 1:
        raise InvalidRequest(f"an action's tenants go by one label, not by {' and '.join(sorted(map(repr, labels)))}")
    _fill_in(handler, most, pace)
    if labels:
        handler.per_tenant.CopyFrom(build(work.TenantLimits, label=labels.pop()))
        _fill_in(handler.per_tenant, most_each and most_each.limit, pace_each and pace_each.limit)


def _split(given: object, what: str) -> tuple[object, Per[object] | None]:
    """The limit on the whole action, and the one on each tenant."""
    limits: Sequence[object] = given if isinstance(given, list) else [] if given is None else [given]
    whole = [limit for limit in limits if not isinstance(limit, Per)]
    each = [limit for limit in limits if isinstance(limit, Per)]
    if len(whole) > 1 or len(each) > 1:
        raise InvalidRequest(f"{what} takes one limit and one Per at most, not {given!r}")
    for per in each:
        if not isinstance(per.label, str) or not per.label.strip() or per.limit is None:
            raise InvalidRequest(f'Per takes the name of a label and a limit, as in Per("tenant", 2), not {per!r}')
    return next(iter(whole), None), next(iter(each), None)


def _fill_in(limited: work.Handler | work.TenantLimits, concurrency: object, rate_limit: object) -> None:
    if concurrency is not None:
        limited.concurrency = count(concurrency, "concurrency")
    if rate_limit is not None:
        limited.rate, limited.rate_period_us = rate(rate_limit, "rate_limit")


def count(number: object, what: str) -> int:
    if type(number) is not int or not 1 <= number <= 1_000_000:
        raise InvalidRequest(f"{what} must be a whole number from 1 to 1,000,000, not {number!r}")
    return number


def rate(limit: object, what: str) -> tuple[int, int]:
    """A number of starts, and a period in microseconds."""
    if isinstance(limit, tuple) and len(limit) == 2:
        return count(limit[0], f"{what}'s count"), duration_us(limit[1], f"{what}'s period")
    if not isinstance(limit, int | float) or not 0 < limit <= 1_000_000:
        raise InvalidRequest(f"{what} must be starts per second, or (starts, period), not {limit!r}")
    starts = max(1, int(limit))
    return starts, duration_us(starts / limit, f"{what}'s period")
