"""Carries out what `Turns` decides: it lets calls begin and complete, pins failures, and suspends the run."""

import asyncio
from dataclasses import dataclass

from worker_sdk._attempt import Attempt, Stop
from worker_sdk._finish import Finish
from worker_sdk._handler import Handler
from worker_sdk._replay import failures
from worker_sdk._replay.branches import Branches, Survey
from worker_sdk._replay.frames import Activity, Task, Timer
from worker_sdk._replay.history import History
from worker_sdk._replay.pacer import Pacer
from worker_sdk._replay.patience import Patience
from worker_sdk._replay.recorder import Pin, Recorder
from worker_sdk._replay.turns import Call, Stage, Turns
from worker_sdk._replay.unpinned import Failure, gone_on_from
from worker_sdk.errors import InDoubt, InvalidRequest
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work

_UNWINDING_S = 2.0  # How long other branches wait to see whether a failure ends the handler.
_THREAD_REACTION_S = 0.05


@dataclass(eq=False, slots=True)
class _Caller:
    task: Task
    gate: asyncio.Future[None] | None = None
    began_s: float | None = None
    error: BaseException | None = None
    wait: work.BeginWait | None = None


class Conductor:
    def __init__(self, attempt: Attempt, handler: Handler, branches: Branches, history: History) -> None:
        self.turns = Turns(history)
        self.recorder = Recorder(attempt, history)
        self.unpinned: list[Failure] = []
        self._attempt = attempt
        self._handler = handler
        self._branches = branches
        self._history = history
        self._loop = asyncio.get_running_loop()
        self._callers: dict[Call, _Caller] = {}
        self._calls: dict[Task, Call] = {}
        self._pacer = Pacer(self._about_to_run, branches.stop_waiting_for, self._decide)
        self._patience = Patience()
        self._last_told: Task | None = None
        self._told_thread: int | None = None
        self._reacting_to: Call | Failure | None = None
        branches.on_change = self._stir

    def _elapsed_s(self) -> float:
        """In the test kit the connection's clock is virtual, and the loop's is not."""
        return max(
            self._loop.time() - self._branches.began_at, self._attempt.link.connection.now() - self._attempt.began_at
        )

    def elapsed_us(self, call: Call) -> int:
        if call.record is not None and call.record.position == call.position:
            return call.record.elapsed_us
        return round((self._callers[call].began_s or 0) * 1e6) if call in self._callers else 0

    # What a call asks of it.

    def admit(self, kind: types.StepKind, name: str, task: Task) -> Call:
        self._branches.add(task, None)
        call = self.turns.ask(kind, name)
        self._callers[call] = _Caller(task)
        self._calls[task] = call
        self._patience.renew()
        return call

    def call_of(self, task: Task) -> Call | None:
        return self._calls.get(task)

    def dismiss(self, call: Call) -> None:
        self.turns.move(call, Stage.OVER)
        self._calls.pop(self._callers.pop(call).task, None)
        self._stir()

    def offer(self, call: Call) -> None:
        """A handler with one line of control has nothing else to react, so its call need not wait for the pacer."""
        if self._branches.is_alone(self._callers[call].task) and not call.was_cancelled:
            self._take(self.turns.next(), is_alone=True)

    def gate(self, call: Call) -> asyncio.Future[None]:
        gate = self._callers[call].gate = self._loop.create_future()
        self._pacer.stir()
        return gate

    def park(self, call: Call, wanted: work.BeginWait) -> None:
        self._callers[call].wait = wanted
        self.turns.move(call, Stage.WAITING)

    def failing(self, call: Call, error: BaseException) -> None:
        self._callers[call].error = error

    def wake_waits(self) -> None:
        for call in list(self.turns.at(Stage.WAITING)):
            self.turns.move(call, Stage.WORKING)
            self._open(call)

    def reconsider(self) -> None:
        if not self._is_over:
            self._pacer.stir()
            return
        self._pacer.rest()
        for call in self._callers:
            self._open(call)

    @property
    def _is_over(self) -> bool:
        return self._attempt.stopped is not None or self._attempt.halted is not None

    def _stir(self) -> None:
        if self._callers:
            self._pacer.stir()

    def _open(self, call: Call) -> None:
        if (gate := self._callers[call].gate) is not None and not gate.done():
            gate.set_result(None)

    # Cancellation.

    async def outlasts_cancellation(self, call: Call) -> bool:
        """An answer stands once it has been given. One that is only waiting for its turn beats a timeout."""
        if self._is_over or call.was_cancelled:
            return False
        if call.stage is Stage.OVER:
            return True
        is_known = call.stage is Stage.ANSWERED and (call.is_recorded_as_completed or call.may_have_acted)
        return is_known and bool(await self._expired_timeout(self._callers[call].task))

    async def cancelled(self, call: Call) -> None:
        if self._is_over or call.stage is Stage.OVER:
            return
        lost_to_an_effect = call.stage is Stage.ANSWERED and getattr(self._reacting_to, "may_have_acted", False)
        if call.is_recorded_as_completed:
            if not call.was_cancelled and self._history.has_acted_only_as(self._handler.version):
                self._attempt.halt(InvalidRequest(f"the handler cancelled {call.name!r}, which it had let complete"))
        elif call.may_have_acted and not call.was_cancelled and not lost_to_an_effect:
            # The handler will not learn the outcome, so it must not act again.
            why = f"the effect {call.name!r} may or may not have happened: the handler stopped waiting for it"
            self._attempt.halt(InDoubt(why))
        elif not call.is_patch:
            await self._note_cancellation(call)

    async def _note_cancellation(self, call: Call) -> None:
        failure = self._note_failure(call)
        cause = self._reacting_to
        failure.timeout_rank = await self._expired_timeout(self._callers[call].task)
        if failure.timeout_rank:
            self._reacting_to = failure
        elif isinstance(cause, Failure):
            failure.cause = cause

    async def _expired_timeout(self, task: Task) -> int:
        """Its rank, or zero. A task's `with` blocks can be seen only while it is suspended."""
        rank: asyncio.Future[int] = self._loop.create_future()

        def look() -> None:
            timeouts = enumerate(self._branches.timeouts_around(task), 1)
            if not rank.done():
                rank.set_result(next((number for number, timeout in timeouts if timeout.has_expired), 0))

        self._loop.call_soon(look)
        self._pacer.stir()
        return await rank

    def _note_failure(self, call: Call) -> Failure:
        caller, now_s = self._callers[call], self._elapsed_s()
        self.turns.complete(call, has_failed=True)
        duration_s = None if caller.began_s is None or call.is_wait else now_s - caller.began_s
        failure = Failure(call, self._branches.trail(caller.task), now_s, duration_s, caller.error)
        if caller.error is not None:
            failure.error_json = failures.encode(caller.error, self._handler.module)
        self.unpinned.append(failure)
        return failure

    # Deciding, whenever the handler is still.

    def _about_to_run(self) -> list[Task]:
        if self._is_over:
            return []
        awake = self._branches.about_to_run(self._last_told)
        return [task for task in awake if (call := self._calls.get(task)) is None or not self._is_in_function(call)]

    def _is_in_function(self, call: Call) -> bool:
        return call.stage is Stage.WORKING and not self._callers[call].task.cancelling()

    def _decide(self) -> None:
        if self._is_over or not self._callers:
            return
        threads = self._branches.threads
        if (
            threads
            and self._told_thread
            and self._patience.waited_s < _THREAD_REACTION_S
            and threads.is_reacting(self._told_thread)
        ):
            self._pacer.poll()
            return
        self._reacting_to = self._told_thread = None
        if calls := self.turns.next():
            self._take(calls)
        elif not self.turns.at(Stage.WORKING):
            self._decide_while_idle(self._branches.survey(self._calls))

    def _decide_while_idle(self, survey: Survey) -> None:
        if self._attempt.draining and survey.activity in (Activity.TIMED, Activity.LOCKED):
            self._hand_back()
        elif self._is_held_up:
            self._unblock(survey)
        elif survey.activity is not Activity.PARKED or self._patience.waits_for_bystanders(survey):
            self._pacer.poll()
        else:
            self._suspend()

    @property
    def _is_held_up(self) -> bool:
        return any(self.turns.at(stage) for stage in (Stage.QUEUED, Stage.ANSWERED, Stage.CLOSED))

    def _unblock(self, survey: Survey) -> None:
        """The replay waits for the handler to ask for a recorded call, or to cancel one."""
        timed = [(call, self._timers_above(call)) for call in self._callers] if survey.timers else []
        if self.turns.is_replaying:
            self._patience.pause([one for call, timers in timed if call.stage is Stage.ANSWERED for one in timers])
        while self.turns.is_replaying and (moment := self.turns.awaited_moment()) is not None:
            if self._waits_for(self._history.records[moment.slot], survey, timed):
                return
            self.turns.skip_moment()
            if calls := self.turns.next():
                self._take(calls)
                return
        closed = next(iter(self.turns.at(Stage.CLOSED)), None)
        if self._waits_for(closed and closed.record, survey, timed):
            return
        if calls := self.turns.next_when_stuck():
            self._take(calls)
        else:
            self._give_up(closed)

    def _waits_for(self, record: types.Step | None, survey: Survey, timed: list[tuple[Call, list[Timer]]]) -> bool:
        """True if the handler may yet ask for this record, or cancel its call. A timeout may be what leads it there."""
        first_took_s = record.elapsed_us / 1e6 if record else 0
        closed = [one for call, timers in timed if call.record is record and call.was_cancelled for one in timers]
        earlier = [one for call, timers in timed if record and 0 < call.position < record.position for one in timers]
        if self._patience.expire_one(closed, first_took_s):
            self._pacer.stir()
        elif self._patience.waits_for_branches(survey, first_took_s) or self._patience.waits_for_bystanders(survey):
            self._pacer.poll()
        elif patches := self.turns.patches():
            self._take(patches)
        elif survey.activity is not Activity.LOCKED and self._patience.expire_one(earlier, first_took_s):
            self._pacer.stir()
        else:
            return False
        return True

    def _timers_above(self, call: Call) -> list[Timer]:
        return self._branches.timers_around(self._callers[call].task)

    def _give_up(self, closed: Call | None) -> None:
        if closed is not None:
            why = f"{closed.name!r} was cancelled when it first ran. To try it again, retry from that step"
            gate = self._callers[closed].gate
            self.turns.move(closed, Stage.OVER)
            if gate is not None and not gate.done():
                gate.set_exception(TimeoutError(why))
            self._pacer.stir()
            return
        effect = next(iter(self.turns.at(Stage.QUEUED)))
        if not self._holds(effect):
            doubt = min(self._history.doubts).name
            why = f"the effect {doubt!r} is in doubt, and the handler went on to {effect.name!r} instead"
            self._attempt.stop(Stop(Finish.ENDING_FAILED, why))

    def _take(self, calls: list[Call], is_alone: bool = False) -> None:
        if not self.turns.is_replaying:
            self._patience.resume_timers()
        if not calls:
            return
        if calls[0].stage is Stage.QUEUED:
            self._begin(calls, is_alone)
        elif calls[0].was_cancelled:
            self._time_out(calls[0])
        else:
            self._tell(calls[0])

    def _tell(self, call: Call) -> None:
        caller = self._callers[call]
        self._last_told = caller.task
        if (threads := self._branches.threads) is not None:
            self._told_thread = threads.thread_of(caller.task)
        if caller.error is not None and not call.is_patch:
            self._reacting_to = self._note_failure(call)
        else:
            self._reacting_to = call
            self.turns.complete(call, has_failed=False)
            if call.position and not call.is_recorded_as_completed:
                self.recorder.completed(call)
        self._patience.renew()
        self._open(call)

    def _time_out(self, call: Call) -> None:
        """The timeout that cancelled the call the first time need not be waited for again."""
        assert call.record is not None
        self.turns.move(call, Stage.CLOSED)
        rank = call.record.pinned.timeout_rank
        for timeout in self._branches.timeouts_around(self._callers[call].task)[rank - 1 : rank]:
            if not timeout.has_expired:
                timeout.expire()
        self._patience.renew()
        self._pacer.poll()

    def _begin(self, calls: list[Call], is_alone: bool) -> None:
        if self._attempt.draining and not (calls := [call for call in calls if call.is_wait]):
            if not self.turns.at(Stage.WORKING):
                self._hand_back()
            return
        if self.unpinned and not self.pin_failures(may_wait=not is_alone):
            self._pacer.poll()
            return
        new_effect = next((call for call in calls if call.kind == types.STEP_KIND_EFFECT and call.record is None), None)
        if new_effect is not None and self._history.unasked and self._holds(new_effect):
            return
        now_s = self._elapsed_s()
        self._reacting_to = None
        for call in calls:
            self.turns.begin(call)
            self.recorder.began(call)
            self._callers[call].began_s = now_s
            self._open(call)

    def _holds(self, effect: Call) -> bool:
        version = self._handler.version
        if not (skipped := self._history.effects_that_forbid_new_ones(version, self._handler.strict)):
            return False
        names = ", ".join(map(repr, skipped[:10])) + (" and others" if len(skipped) > 10 else "")
        cause = "the handler is strict" if self._history.has_acted_only_as(version) else "the handler has changed"
        detail = f"{cause}, and asks for the new effect {effect.name!r} without having replayed {names}"
        hold = types.Hold(
            cause=types.Hold.CAUSE_EFFECTS_SKIPPED,
            name=effect.name,
            skipped=skipped[:10],
            version=version,
            detail=detail,
        )
        self._attempt.halt(InDoubt(detail), hold=hold)
        return True

    def pin_failures(self, may_wait: bool = False) -> bool:
        """Pin what the handler has gone on from. False if it is too soon to tell, and nothing may begin yet."""
        received = gone_on_from(self.unpinned)
        if may_wait and any(self._is_unwinding(failure, task) for failure, task in received.items()):
            return False
        if received:
            self.recorder.pin([Pin(failure.call, failure.request()) for failure in received])
            self.unpinned = [failure for failure in self.unpinned if failure not in received]
        for failure in received:
            failure.is_pinned = True
        return True

    def _is_unwinding(self, failure: Failure, receiver: Task) -> bool:
        """A task that is busy with a failure, and has made no further call, may be on its way out."""
        if not failure.could_end_the_attempt or self._elapsed_s() - failure.at_s > _UNWINDING_S:
            return False
        return self._branches.survey(self._calls, receiver).activity is Activity.RUNNING

    def _hand_back(self) -> None:
        self._attempt.stop(Stop(Finish.ENDING_HANDED_BACK, "the worker is draining"))

    def _suspend(self) -> None:
        """What the handler has been told is stored first, by asking after one of its waits once more."""
        waiting = list(self.turns.at(Stage.WAITING))
        self.pin_failures()
        if self.recorder.is_behind or self.recorder.is_pinning:
            self.recorder.catch_up()
            self.turns.move(waiting[0], Stage.WORKING)
            self._open(waiting[0])
            return
        waits = [wait for call in waiting if (wait := self._callers[call].wait) is not None]
        self._attempt.stop(Stop(Finish.ENDING_SUSPENDED, "the run is suspended", waits))

    # For the test kit, which must know when only time or another run can move the handler.

    def survey_if_waiting(self) -> Survey | None:
        """Of a handler that stays awake for its waits, and has no other call in hand."""
        if self._is_over or self._is_held_up or self.turns.at(Stage.WORKING) or not self.turns.at(Stage.WAITING):
            return None
        survey = self._branches.survey(self._calls)
        return None if survey.activity is Activity.PARKED or self._patience.waits_for_bystanders(survey) else survey
