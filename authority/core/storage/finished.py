"""The finished records that one batch has read or made. Each is decoded once, so that all decisions share it."""

from authority.core.model.cursor import Cursor
from authority.core.model.record import Location
from authority.core.model.run import Run
from authority.core.model.schedule import Schedule
from authority.core.storage import codec, keys
from authority.core.storage.buffer import Buffer
from authority.core.storage.keys import Kind


class Finished:
    """In each dict, None means that no finished record has that id, whatever was fetched from the store."""

    def __init__(self, buffer: Buffer) -> None:
        self._buffer = buffer
        self.runs: dict[str, Run | None] = {}
        self.schedules: dict[str, Schedule | None] = {}
        self.cursors: dict[str, Cursor | None] = {}

    def run(self, id: str) -> Run | None:
        if id not in self.runs:
            run = self.runs[id] = self._buffer.read(keys.done(Kind.RUN, id), codec.decode_run)
            if run is not None:
                run.location = Location.DONE
                if run.embedded is not None:
                    self.schedules[id] = run.embedded
        return self.runs[id]

    def schedule(self, id: str) -> Schedule | None:
        if id not in self.schedules:
            key = keys.done(Kind.SCHEDULE, id)
            self._buffer.need(key, keys.done(Kind.RUN, id))
            schedule = self._buffer.read(key, codec.decode_schedule)
            if schedule is None:
                self.run(id)  # The schedule may be inside it.
            else:
                schedule.location = Location.DONE
            self.schedules.setdefault(id, schedule)
        return self.schedules[id]

    def cursor(self, task_id: str) -> Cursor | None:
        if task_id not in self.cursors:
            cursor = self.cursors[task_id] = self._buffer.read(keys.done(Kind.CURSOR, task_id), codec.decode_cursor)
            if cursor is not None:
                cursor.location = Location.DONE
        return self.cursors[task_id]
