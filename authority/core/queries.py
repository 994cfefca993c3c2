"""Filters on runs and schedules, and the narrowest index that serves each.

A page examines a fixed number of entries, so its cost does not grow with the namespace.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

from authority.core.catalog import EVERYTHING, START, Catalog, Position, Shelf, shelve, term
from authority.core.definition import Definition
from authority.core.model import Run, Schedule
from worker_sdk.enums import RunState

T = TypeVar("T", Run, Schedule)

PAGE_ITEMS = 250
_PAGE_ENTRIES = 2000


@dataclass(frozen=True)
class Query:
    """An empty field matches everything."""

    action: str = ""
    state: str = ""
    type: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    schedule_id: str = ""  # Or a task id.
    applied_from: str = ""
    start_us: int | None = None
    end_us: int | None = None
    most: int = PAGE_ITEMS

    def matches(self, item: Run | Schedule) -> bool:
        definition = item.definition
        return (
            self._admits(Shelf(definition.action, item.state, definition.type))
            and all(label in definition.labels for label in self.labels.items())
            and self.applied_from in ("", definition.applied_from)
            and (not self.schedule_id or self._is_of(definition, item))
        )

    def covers(self, at_us: int) -> bool:
        return (self.start_us is None or at_us >= self.start_us) and (self.end_us is None or at_us <= self.end_us)

    def _admits(self, shelf: Shelf) -> bool:
        wanted = (self.action, self.state, self.type)
        return all(not one or one == actual for one, actual in zip(wanted, shelf, strict=True))

    def _is_of(self, definition: Definition, item: Run | Schedule) -> bool:
        sharers = item.shared_with if isinstance(item, Run) else ()
        return self.schedule_id in (definition.schedule_id, definition.task_id, *sharers)

    def _tags(self) -> list[str]:
        of = [term("of", self.schedule_id)] if self.schedule_id else []
        return of + [term("label", *label) for label in sorted(self.labels.items())]

    def live_terms(self, catalog: Catalog[T]) -> list[str]:
        shelves = [shelf for shelf in catalog.shelves if self._admits(shelf)]
        applied: list[str] = [term("applied", self.applied_from)] if self.applied_from else []
        choices = [(catalog.count(tag), [tag]) for tag in (*self._tags(), *applied)]
        choices.append((sum(catalog.shelves[shelf] for shelf in shelves), [shelve(*s)[1] for s in shelves]))
        return min(choices)[1]

    def stowed_terms(self, types: Iterable[str]) -> list[str]:
        """Between them, they list every stowed schedule of those types that could match."""
        narrow = [term("applied", self.applied_from)] if self.applied_from else self._tags()[:1]
        narrow = narrow or ([term("action", self.action)] if self.action else [])
        return narrow or [term("type", one) for one in types if self.type in ("", one)]

    def history_term(self) -> str:
        """History keeps no counts, so this is the term that is most often the rarest."""
        rare_state = [term("state", self.state)] if self.state and self.state != RunState.SUCCEEDED else []
        action = [term("action", self.action)] if self.action else []
        return [*self._tags(), *rare_state, *action, EVERYTHING][0]


class LivePage(NamedTuple, Generic[T]):
    items: list[tuple[Position, T]]
    resume_after: Position | None


def live_page(catalog: Catalog[T], query: Query, after: Position = START) -> LivePage[T]:
    if query.start_us is not None:
        after = max(after, (query.start_us, ""))
    items: list[tuple[Position, T]] = []
    for examined, position in enumerate(islice(catalog.walk(query.live_terms(catalog), after), _PAGE_ENTRIES), 1):
        if not query.covers(position[0]):
            break
        if query.matches(item := catalog.by_id[position[1]]):
            items.append((position, item))
        if len(items) == query.most or examined == _PAGE_ENTRIES:
            return LivePage(items, position)
    return LivePage(items, None)


def listed_at_us(run: Run) -> int:
    """Never later than its posting, so a search back in time knows when to stop."""
    return int(min(run.scheduled_at, run.finished_at or run.scheduled_at))
