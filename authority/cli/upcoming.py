"""A timetable's next times, for `clockfence next` and beside a schedule."""

from datetime import datetime
from itertools import islice
from typing import Annotated

from rich.table import Table
from typer import Argument, Option

from authority.cli.connecting import JsonOption
from authority.cli.output import Answer, table
from authority.clock import system
from authority.clock.units import SECOND_US, to_datetime, to_utc
from authority.timetable import zones
from authority.timetable.boundaries import Between, Interval, each
from authority.timetable.cron import NEVER_FIRES, cron
from worker_sdk import Schedule
from worker_sdk.errors import InvalidRequest


def next_times(
    expression: Annotated[str, Argument(metavar="CRON", help="Five fields, in quotes, or a macro such as @daily.")],
    zone: Annotated[str, Option(metavar="NAME", help="An IANA time zone.")] = "UTC",
    after: Annotated[str | None, Option(metavar="INSTANT", help="Default: now, by this host.")] = None,
    count: Annotated[int, Option(min=1, max=100_000, metavar="N")] = 5,
    as_json: JsonOption = False,
) -> None:
    """Show when a cron expression fires. It needs no authority.

    Example: clockfence next '30 2 * * *' --zone Europe/Berlin --after 2027-03-27T00:00:00Z
    """
    zone = zones.zone_name(zone)
    start = system.read().wall if after is None else zones.parse_instant(after, zone, "--after")
    times = [to_datetime(at) for at in islice(each(cron(expression, zone), start), count)]
    if not times:
        raise InvalidRequest(f"{expression!r} never fires: {NEVER_FIRES}")
    Answer(times, times_table(times, zone)).print(as_json)


def upcoming(schedule: Schedule, count: int = 3) -> list[datetime]:
    if schedule.next_at is None or not (schedule.cron or schedule.interval):
        return [schedule.next_at] if schedule.next_at else []
    first = to_utc(schedule.next_at)
    plain = (
        cron(schedule.cron, schedule.zone or "")
        if schedule.cron
        else Interval(first, round((schedule.interval or 0) * SECOND_US))
    )
    timetable = Between(plain, first, to_utc(schedule.end_at) if schedule.end_at else None)
    return [to_datetime(at) for at in islice(each(timetable, first - 1), count)]


def times_table(times: list[datetime], zone: str | None) -> Table:
    """Without a zone, "local" is this host's."""
    return table((f"local ({zone or 'this host'})", "utc"), [(local(at, zone), at) for at in times])


def local(at: datetime, zone: str | None) -> str:
    return f"{at.astimezone(zones.zone(zone) if zone else None):%a %Y-%m-%d %H:%M:%S %Z}"
