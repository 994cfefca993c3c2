"""Virtual time, and processes in it. Each has an event loop and clocks of its own, and can be paused or killed."""

import asyncio
import contextlib
import heapq
import itertools
from random import Random

from authority.clock.bound import Reading

START_US = 1_800_000_000_000_000


class Universe:
    def __init__(self, seed, transcript=None):
        self.random = Random(seed)
        self.true_us = START_US
        self.violation = None
        self._transcript = transcript
        self._processes = []
        self._events = []
        self._order = itertools.count()

    def say(self, who, what, *values):
        if self._transcript:
            self._transcript(f"{(self.true_us - START_US) / 1e6:10.6f}  {who:<12} {what % values}")

    def demand(self, condition, promise, what, *values):
        if not condition and self.violation is None:
            self.violation = f"{promise}: {what % values}"
            self.say("CHECKER", "%s", self.violation)

    def process(self, name, drift_ppm=0):
        self._processes.append(process := Process(self, name, drift_ppm))
        return process

    def schedule(self, at_us, process, handle):
        heapq.heappush(self._events, (at_us, next(self._order), process, handle))

    def run(self, main, most_steps=400_000):
        """Until `main` is done, or a promise is broken."""
        running = None
        try:
            for _ in range(most_steps):
                if main.done() or self.violation:
                    break
                self.true_us, _, process, handle = heapq.heappop(self._events)
                if process.backlog is not None:
                    process.backlog.append(handle)
                elif not handle._cancelled:
                    if process is not running:
                        asyncio._set_running_loop(running := process)
                    handle._run()
            else:
                self.demand(False, "P8", "something spins")
            if main.done():
                main.result()
        finally:
            self._dissolve()
            asyncio._set_running_loop(None)

    def _dissolve(self):
        """Left to the garbage collector, their `finally` blocks would run in the middle of another history."""
        verdict, self._transcript = self.violation, None
        for process in self._processes:
            process.kill()
        for process in self._processes:
            asyncio._set_running_loop(process)  # Otherwise what a `finally` block starts would stay on a real loop.
            while process.tasks:
                task, _ = process.tasks.popitem()
                task._log_destroy_pending = False
                with contextlib.suppress(BaseException):
                    task.get_coro().close()
        self.violation = verdict


class _Task(asyncio.Task):
    """asyncio keeps tasks in sets. A hash that does not depend on an address keeps their order repeatable."""

    def __init__(self, loop, coroutine, **options):
        self._number = next(loop.task_numbers)
        super().__init__(coroutine, loop=loop, **options)

    def __hash__(self):
        return self._number


class Process(asyncio.AbstractEventLoop):
    def __init__(self, universe, name, drift_ppm):
        self.universe, self.name = universe, name
        self.wall_offset_us = 0
        self.alive = True
        self.backlog = None  # While it is paused or dead: what it would have done.
        self.tasks = {}
        self.task_numbers = itertools.count()
        self._task_factory = _Task
        self._rate = 1 + universe.random.uniform(-drift_ppm, drift_ppm) / 1e6
        self._origin_us = universe.random.randrange(10**12)

    def mono_us(self):
        return self._origin_us + int((self.universe.true_us - START_US) * self._rate)

    def read(self):
        return Reading(self.universe.true_us + self.wall_offset_us, mono_us := self.mono_us(), mono_us)

    def pause(self):
        if self.backlog is None:
            self.backlog = []

    def resume(self):
        if self.alive and self.backlog is not None:
            backlog, self.backlog = self.backlog, None
            for handle in backlog:
                self.universe.schedule(self.universe.true_us, self, handle)

    def kill(self):
        self.alive, self.backlog = False, []

    def after(self, true_us, callback, *args):
        self.universe.schedule(self.universe.true_us + true_us, self, asyncio.Handle(callback, args, self))

    # What asyncio needs of a loop.

    def time(self):
        return self.mono_us() / 1e6

    def call_soon(self, callback, *args, context=None):
        self.universe.schedule(self.universe.true_us, self, handle := asyncio.Handle(callback, args, self, context))
        return handle

    call_soon_threadsafe = call_soon

    def call_later(self, delay, callback, *args, context=None):
        at_us = self.universe.true_us + max(0, int(delay * 1e6 / self._rate)) + 2
        handle = asyncio.TimerHandle(self.time() + delay, callback, args, self, context)
        self.universe.schedule(at_us, self, handle)
        return handle

    def _timer_handle_cancelled(self, handle):
        pass

    def call_at(self, when, callback, *args, context=None):
        return self.call_later(when - self.time(), callback, *args, context=context)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, name=None, **options):
        task = self._task_factory(self, coroutine, **options)
        self.tasks[task] = None
        task.add_done_callback(self.tasks.pop)
        return task

    def get_task_factory(self):
        return self._task_factory

    def set_task_factory(self, factory):
        self._task_factory = factory

    def get_debug(self):
        return False

    def call_exception_handler(self, context):
        # What the garbage collector reports comes at no particular moment, and cannot be replayed.
        if "handle" in context:
            self.universe.demand(False, "P8", "%s failed: %r", self.name, context.get("exception"))
