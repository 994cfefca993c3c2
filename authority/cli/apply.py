"""Makes the schedules match a TOML file."""

import asyncio
import contextlib
import dataclasses
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from authority.assembly.toml_files import known_keys, read_toml
from authority.cli import entry
from authority.core.model import limits
from worker_sdk import Client, ClockfenceError, InvalidRequest, Schedule, ScheduleState
from worker_sdk._calls import build
from worker_sdk.wire import authority_pb2 as api

# Not part of what a file says.
_OBSERVED = ("id", "run_id", "created", "version", "state", "next_at")


@dataclass
class Change:
    id: str
    change: str  # create, replace, revive, unchanged or prune
    differences: dict[str, tuple[Any, Any]] = field(default_factory=dict)


async def apply(client: Client, path: Path, *, prune: bool, dry_run: bool) -> list[Change]:
    """Every entry is checked, by the authority too, before any is applied."""
    name, requests = _read(path)
    planned = await _in_order(path, {id: _plan(client, request) for id, request in requests.items()})
    _check_shared_tasks(path, [schedule for _, schedule in planned])
    changes = [change for change, _ in planned]
    if prune:
        listed = client.calls.pages(
            "ListSchedules", build(api.ListSchedulesRequest, applied_from=name), api.SchedulePage
        )
        changes += [Change(id, "prune") for id in sorted({schedule.id async for schedule in listed} - set(requests))]
    if not dry_run:
        due = {change.id: requests[change.id] for change in changes if change.change not in ("unchanged", "prune")}
        await _in_order(path, {id: client.calls.create_schedule(request) for id, request in due.items()})
        await asyncio.gather(*(client.cancel_schedule(change.id) for change in changes if change.change == "prune"))
    return changes


@contextlib.contextmanager
def _naming(where: str) -> Iterator[None]:
    try:
        yield
    except ClockfenceError as error:
        raise type(error)(f"{where}: {error}") from None


async def _in_order(path: Path, calls: dict[str, Any]) -> list[Any]:
    """Make the calls as one batch, and raise the first error in the file."""
    results = await asyncio.gather(*calls.values(), return_exceptions=True)
    for id, result in zip(calls, results, strict=True):
        if isinstance(result, BaseException):
            with _naming(f"{path}: schedule {id!r}"):
                raise result
    return results


def _read(path: Path) -> tuple[str, dict[str, api.CreateSchedule]]:
    document = read_toml(path)
    with _naming(str(path)):
        document = known_keys(document, ("name", "schedule", "schedules"))
        name = document.pop("name", path.stem)
        if not isinstance(name, str) or not name:
            raise InvalidRequest(f"name must be text, not {name!r}")
        if not document:
            # Most likely a failed export, and with --prune it would cancel everything.
            raise InvalidRequest("it is empty. If there should be no schedules, write: schedule = []")
        entries = [one for group in document.values() for one in _entries(group)]
    requests: dict[str, api.CreateSchedule] = {}
    for number, fields in enumerate(entries, 1):
        id = next((value for key, value in fields.items() if key.lower() == "id"), None)
        with _naming(f"{path}: schedule {id!r}" if id else f"{path}: schedule number {number}"):
            request = entry.request(fields)
            if id is None or id in requests:
                raise InvalidRequest("it has no id" if id is None else "the id is used twice")
        request.replace, request.definition.applied_from = True, name
        requests[id] = request
    return name, requests


def _entries(group: object) -> list[dict[str, Any]]:
    if isinstance(group, dict) and all(isinstance(fields, dict) for fields in group.values()):
        return [{"id": id} | fields for id, fields in group.items()]
    if isinstance(group, list) and all(isinstance(fields, dict) for fields in group):
        return group
    raise InvalidRequest("begin each entry with [[schedule]], or with [schedule.ID]")


async def _plan(client: Client, request: api.CreateSchedule) -> tuple[Change, Schedule]:
    trial = api.CreateSchedule(dry_run=True)
    trial.MergeFrom(request)
    result = await client.calls.create_schedule(trial)
    new = Schedule.of(result.schedule)
    old = await client.get_schedule(new.id) if result.changed else None
    if old is None:
        return Change(new.id, "create" if result.changed else "unchanged"), new
    revived = old.state is ScheduleState.CANCELLED
    return Change(new.id, "revive" if revived else "replace", _differences(old, new)), new


def _differences(old: Schedule, new: Schedule) -> dict[str, tuple[Any, Any]]:
    pairs = {one.name: (getattr(old, one.name), getattr(new, one.name)) for one in dataclasses.fields(Schedule)}
    # Python takes True for 1, which JSON does not.
    same_payload = len({json.dumps(payload, sort_keys=True) for payload in pairs["payload"]}) == 1
    return {
        name: (a, b)
        for name, (a, b) in pairs.items()
        if name not in _OBSERVED and (not same_payload if name == "payload" else a != b)
    }


def _check_shared_tasks(path: Path, schedules: list[Schedule]) -> None:
    """The authority checks each entry against what is stored, but cannot see the rest of the file."""
    for task_id, count in Counter(schedule.task_id for schedule in schedules).items():
        with _naming(f"{path}: the task_id {task_id!r}"):
            limits.check_count(count, limits.SCHEDULES_PER_TASK, "schedules with one task_id")
    first: dict[str, Schedule] = {}
    for schedule in schedules:
        other = first.setdefault(schedule.task_id, schedule)
        if differing := sorted(_differences(other, schedule).keys() - {"payload", "labels"}):
            with _naming(f"{path}: schedule {schedule.id!r}"):
                raise InvalidRequest(f"it shares a task_id with {other.id!r}, but not its {', '.join(differing)}")
