"""Carries out what `Turns` decides: it lets calls begin and complete, and suspends the run when none can."""

import asyncio
from functools import cached_property

from worker_sdk._attempt import Attempt, Stop
from worker_sdk._code import Code
from worker_sdk._finish import Finish
from worker_sdk._replay import holds
from worker_sdk._replay.branches import Branches, Survey
from worker_sdk._replay.callers import Callers
from worker_sdk._replay.failures import describe
from worker_sdk._replay.frames import Activity, Task
from worker_sdk._replay.history import History
from worker_sdk._replay.pacer import Pacer
from worker_sdk._replay.recorder import Recorder
from worker_sdk._replay.stalls import Outlook, Stalls
from worker_sdk._replay.stopwatches import Stopwatches
from worker_sdk._replay.turns import Call, Stage, Turns
from worker_sdk._replay.unpinned import Failure, Unpinned
from worker_sdk.errors import ClockfenceError
from worker_sdk.wire import types_pb2 as types

_THREAD_REACTION_S = 0.05


class Conductor:
    def __init__(self, attempt: Attempt, handler: Code, branches: Branches, history: History) -> None:
        self.turns = Turns(history)
        self.callers = Callers()
        self.recorder = Recorder(attempt, history)
        self.reacting_to: Call | Failure | None = None
        """What the handler was last told, until it is still again."""
        self._attempt = attempt
        self._handler = handler
        self._branches = branches
        self._history = history
        self._loop = asyncio.get_running_loop()
        self._is_paced = False  # Whether `_pacer` has been made,
        self.may_have_failures = False  # and whether `unpinned` has.
        self._has_opened_gates = False
        self._suspending: Call | None = None
        self._told_task: Task | None = None
        self._told_thread: int | None = None
        branches.on_change = self.stir

    # Most handlers make one call at a time, and none fails. They need none of these four.

    @cached_property
    def unpinned(self) -> Unpinned:
        self.may_have_failures = True
        return Unpinned(self.callers, self._branches, self.recorder, self._handler.module)

    @cached_property
    def _pacer(self) -> Pacer:
        self._is_paced = True
        return Pacer(self._about_to_run, self._branches.stop_waiting_for, self._decide_or_halt)

    @cached_property
    def _stopwatches(self) -> Stopwatches:
        return Stopwatches()

    @cached_property
    def _stalls(self) -> Stalls:
        return Stalls(self.turns, self.callers, self._branches, self._stopwatches)

    def _note_movement(self) -> None:
        if self._is_paced:
            self._stalls.note_movement()

    def close(self) -> None:
        if self._is_paced:
            self._stopwatches.close()

    def forget_tasks(self) -> None:
        """A task that has failed keeps its traceback, and the conductor is freed only by the garbage collector."""
        self.reacting_to = None
        self._told_task = None
        if self.may_have_failures:
            self.unpinned.forget()

    def _elapsed_s(self) -> float:
        """In the test kit the connection's clock is virtual, and the loop's is not."""
        by_connection = self._attempt.link.connection.now() - self._attempt.began_at
        return max(self._loop.time() - self._branches.began_at, by_connection)

    # What a call asks of it.

    def admit(self, kind: types.StepKind, name: str, task: Task) -> Call:
        self._branches.add(task, None)
        call = self.turns.ask(kind, name)
        self.callers.add(call, task)
        self._note_movement()
        return call

    def dismiss(self, call: Call) -> None:
        self.turns.move(call, Stage.OVER)
        self.callers.remove(call)
        self._note_movement()
        self.stir()

    def offer(self, call: Call) -> None:
        """A handler with one line of control has nothing else to react, so its call need not wait for the pacer."""
        if self._branches.is_alone(self.callers[call].task) and not call.was_cancelled:
            self._take(self.turns.next(), is_alone=True)

    def gate(self, call: Call) -> asyncio.Future[None]:
        gate = self.callers[call].gate = self._loop.create_future()
        self._has_opened_gates = False
        self.stir()
        return gate

    def fail(self, call: Call, error: BaseException | None) -> Failure:
        self.turns.complete(call, has_failed=True)
        return self.unpinned.add(call, self._elapsed_s(), error)

    def defer_timeouts(self, call: Call) -> None:
        self._stopwatches.defer(self._branches.timers_around(self.callers[call].task))
        self._pacer.stir()

    def stir(self) -> None:
        if not self._attempt.is_over:
            if self.callers or (self._is_paced and self._stopwatches.has_deferred):
                self._pacer.stir()
            return
        if self._is_paced:
            self._pacer.rest()
        if not self._has_opened_gates:  # Each call that leaves stirs again, and there may be thousands.
            self._has_opened_gates = True
            for call in self.callers:
                self.callers[call].let_through()

    def take_suspending(self, call: Call) -> bool:
        """True, once, if the wait is being asked after only so that the order of completions is stored."""
        if self._suspending is not call:
            return False
        self._suspending = None
        return True

    def ask_again(self, waits: list[Call], *, to_suspend: bool = False) -> None:
        self._suspending = waits[0] if to_suspend and waits else None
        for call in waits:
            self.turns.move(call, Stage.WORKING)
            self.callers[call].let_through()

    # Deciding, whenever the handler is still.

    def _about_to_run(self) -> list[Task]:
        awake = [] if self._attempt.is_over else self._branches.about_to_run(self._told_task)
        return [task for task in awake if not self._is_at_work(task)]

    def _is_at_work(self, task: Task) -> bool:
        """What a step's function does is no reaction of the handler's."""
        call = self.callers.by_task.get(task)
        return call is not None and call.stage is Stage.WORKING and not task.cancelling()

    def _is_thread_reacting(self) -> bool:
        threads = self._branches.threads
        if threads is None or self._told_thread is None or self._stalls.stalled_s > _THREAD_REACTION_S:
            return False
        return threads.is_reacting(self._told_thread)

    def _decide_or_halt(self) -> None:
        """An error in a callback would only be logged, and the handler would wait for ever under a live lease."""
        try:
            self._decide()
        except Exception as error:
            failure = ClockfenceError(f"the SDK could not follow the handler: {describe(error)}")
            failure.__cause__ = error
            self._attempt.halt(failure)

    def _decide(self) -> None:
        self._stopwatches.resume_deferred()
        self.unpinned.note_stillness()
        if self._attempt.is_over or not self.callers:
            return
        if self._is_thread_reacting():
            self._pacer.poll()
            return
        self.reacting_to = None
        calls = self.turns.next()
        if not calls or calls[0].stage is Stage.QUEUED:
            self.callers.note_timers(self._branches.timers_around)
        if calls:
            self._take(calls)
        elif not self.turns.at(Stage.WORKING):
            self._decide_while_idle(self._branches.survey(self.callers.by_task))
        elif self.turns.is_replaying or (self._history.doubts and self.turns.is_holding_back):
            self._stalls.pause_while_held_back(self._branches.survey(self.callers.by_task))

    def _decide_while_idle(self, survey: Survey) -> None:
        if self._attempt.draining and survey.activity in (Activity.TIMED, Activity.LOCKED):
            self._attempt.hand_back()
        elif self.turns.is_holding_back:
            outcome = self._stalls.resolve(survey)
            if outcome is Outlook.MAY_MOVE:
                self._pacer.poll()
            elif outcome is Outlook.DEAD_END:
                self._give_up()
            else:
                self._take(outcome)
        elif self._must_stay_awake(survey):
            self._pacer.poll()
        else:
            self._suspend()

    def _must_stay_awake(self, survey: Survey) -> bool:
        """Rule 4."""
        return survey.activity is not Activity.PARKED or self._stalls.waits_for_bystanders(survey)

    def _take(self, calls: list[Call], is_alone: bool = False) -> None:
        if not calls:
            return
        if calls[0].stage is Stage.QUEUED:
            self._begin(calls, is_alone)
        elif calls[0].was_cancelled:
            self._time_out(calls[0])
        else:
            if not is_alone:
                self.defer_timeouts(calls[0])
            self._tell(calls[0])

    def _begin(self, calls: list[Call], is_alone: bool) -> None:
        if self._attempt.draining and not (calls := [call for call in calls if call.is_wait]):
            if not self.turns.at(Stage.WORKING):
                self._attempt.hand_back()
            return
        now_s = self._elapsed_s()
        if not is_alone and self.unpinned.may_be_unwinding(now_s):
            self._pacer.poll()
            return
        if self._history.unasked:
            new_effects = (call for call in calls if call.kind == types.STEP_KIND_EFFECT and call.record is None)
            if (effect := next(new_effects, None)) and self.holds(effect):
                return
        if self.may_have_failures:
            self.unpinned.pin()
        self.reacting_to = None
        self._note_movement()
        for call in calls:
            self.turns.begin(call)
            self.recorder.began(call)
            self.callers[call].began_s = now_s
            self.callers[call].let_through()
        if self._history.doubts or self.turns.is_replaying:
            self.stir()  # The calls that are held back meanwhile may have timeouts to pause.

    def holds(self, effect: Call) -> bool:
        """Rule 5, for an effect that has no record."""
        if (hold := holds.for_new_effect(effect.name, self._history, self._handler)) is not None:
            self._attempt.hold(hold)
        return hold is not None

    def _tell(self, call: Call) -> None:
        caller = self.callers[call]
        self._told_task = caller.task
        if (threads := self._branches.threads) is not None:
            self._told_thread = threads.thread_of(caller.task)
        if not call.is_patch:
            self._branches.note_told(caller.task, call)
        if caller.error is not None and not call.is_patch:
            self.reacting_to = self.fail(call, caller.error)
        else:
            self.reacting_to = call
            self.turns.complete(call, has_failed=False)
            if call.position and not call.is_recorded_as_completed:
                self.recorder.completed(call)
        caller.let_through()

    def _time_out(self, call: Call) -> None:
        """The timeout that cancelled the call the first time need not be waited for again."""
        assert call.record is not None
        self.turns.move(call, Stage.CLOSED)
        rank = call.record.pinned.timeout_rank
        for timeout in self._branches.timers_around(self.callers[call].task)[rank - 1 : rank]:
            timeout.expire()
        self._pacer.poll()

    def _give_up(self) -> None:
        """Either a call that was cancelled is not being cancelled again, or a doubt is not being settled."""
        if closed := next(iter(self.turns.at(Stage.CLOSED)), None):
            why = f"{closed.name!r} was cancelled when it first ran. To try it again, retry from that step"
            self.turns.move(closed, Stage.OVER)
            self.callers[closed].let_through(TimeoutError(why))
            return
        effect = next(iter(self.turns.at(Stage.QUEUED)))
        if not self.holds(effect):
            doubt = min(self._history.doubts).name
            why = f"the effect {doubt!r} is in doubt, and the handler went on to {effect.name!r} instead"
            self._attempt.stop(Stop(Finish.ENDING_FAILED, why))

    def _suspend(self) -> None:
        """What the handler has been told is stored first, by asking after one of its waits once more."""
        waiting = list(self.turns.at(Stage.WAITING))
        self.unpinned.pin()
        if self.recorder.is_behind or self.recorder.is_pinning:
            self.recorder.catch_up()
            self.ask_again(waiting[:1], to_suspend=True)
            return
        waits = [wait for call in waiting if (wait := self.callers[call].wait) is not None]
        self._attempt.stop(Stop(Finish.ENDING_SUSPENDED, "the run is suspended", waits))

    def survey_if_waiting(self) -> Survey | None:
        """For the test kit. None unless the handler stays awake for its waits, and has no other call in hand."""
        turns = self.turns
        is_moving = self._pacer.is_watching or turns.is_holding_back or turns.at(Stage.WORKING)
        if self._attempt.is_over or is_moving or not turns.at(Stage.WAITING):
            return None
        survey = self._branches.survey(self.callers.by_task)
        return None if survey.activity is Activity.PARKED or self._stalls.waits_for_bystanders(survey) else survey
