"""An effect's intent and result, and how a worker resolves a doubt between the two."""

import json
from hashlib import sha256

from authority.clock.gate import gate
from authority.clock.units import Utc, stamp
from authority.core.model.definition import Retry
from authority.core.model.run import Run
from authority.core.model.step import is_open, slot_of
from authority.core.model.values import LargeValue
from authority.core.model.worker import Session
from authority.core.runs import attempts, steps
from authority.core.schedules.validate import Creation
from authority.core.storage.transaction import Transaction
from authority.core.workflows import family, spawning, tries
from worker_sdk.enums import OnUncertain, Verdict
from worker_sdk.errors import ClockUncertain, InDoubt, InvalidRequest, NotFound, RunExpired, StaleToken
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work

_INTENTS_KEPT = 20


def idempotency_key(namespace: str, run: Run, name: str) -> str:
    """Neither the attempt nor the token is in it: the provider must see one key on every try."""
    salt = f"\0{run.key_salt}" if run.key_salt else ""
    return sha256(f"{namespace}\0{run.id}\0{name}{salt}".encode()).hexdigest()[:32]


def begin(
    tx: Transaction,
    session: Session,
    request: work.Request,
    input_digest: bytes,
    large_input: LargeValue | None,
    child: Creation | None,
) -> work.Permit | types.Step:
    """Check the token, then the clock, then the expiry; and commit an intent. A finished effect is replayed.

    Spawning a `child` needs no intent, because the authority performs it in this commit.
    """
    wanted = request.begin_effect
    run = attempts.leased_run(tx, session, request.lease)
    if tx.state.ended_parents and family.descends_from_an_orphan(tx.state, run):
        raise StaleToken(f"the run {run.id!r} is being cancelled, because its parent has ended")
    step = steps.find_or_new(tx, run, types.STEP_KIND_EFFECT, wanted.name)
    steps.refuse_if_pinned(tx, run, step, request)
    if step.input_digest and step.input_digest != input_digest:
        raise InvalidRequest(f"the input of the effect {step.name!r} differs from the one first recorded")
    if step.state == types.STEP_STATE_DONE:
        tx.count("effect_replayed")
        return step

    tries = [intent for intent in step.intents if intent.token == run.token]
    own = next((intent for intent in tries if intent.request_id == request.id), None)
    if (own is not None and own.outcome) or any(is_open(intent) for intent in tries if intent.request_id != request.id):
        raise InvalidRequest(f"the name {step.name!r} is used twice in one attempt")
    doubts = run.doubts()
    doubtful = any(doubt is step for doubt in doubts)
    if own is None and doubts and (not doubtful or any(_was_tried_by(doubt, run.token) for doubt in doubts)):
        raise InDoubt(f"the effect {doubts[0].name!r} is in doubt, so no other may begin")

    permit = _permit(tx, run, step, doubtful)
    if child is not None:
        return _spawn(tx, run, step, request, child, permit.idempotency_key)
    if own is not None:
        tx.count("duplicate_request")
        return permit
    if doubtful and step.HasField("repeat_until_us") and not wanted.idempotent_for_us:
        step.ClearField("repeat_until_us")  # The code that would repeat it no longer says that this is safe.
        tx.save_step(run, step)
    if doubtful and not _may_repeat(run, step):
        if not step.reconcile:
            raise InDoubt(f"the effect {step.name!r} is in doubt, and may not be repeated")
        permit.reconcile = True
        return permit

    if not doubtful:
        steps.store_value(tx, step, large_input)
        step.state = types.STEP_STATE_OPEN
        step.idempotency_key = permit.idempotency_key
        step.error = ""
        step.sequence = step.sequence and tx.token
        step.refused_at = 0
        step.input_json = wanted.input_json
        step.input_digest = input_digest
        step.reconcile = wanted.reconcile
        step.assume_done = wanted.assume_done
        step.version = wanted.version
        step.traceback = ""
        step.follows_timeout = wanted.follows_timeout
        step.is_whole_run = wanted.is_whole_run and run.definition.guarded
        steps.note_start(tx, step)
        if wanted.idempotent_for_us:
            step.repeat_until_us = int(tx.now.mark + wanted.idempotent_for_us)
        else:
            step.ClearField("repeat_until_us")
    if len(step.intents) >= _INTENTS_KEPT:
        # If any is open, one stays open: it is all that a doubt needs.
        del step.intents[next((i for i, intent in enumerate(step.intents) if not is_open(intent)), 0)]
    step.intents.add(token=run.token, worker=session.worker, request_id=request.id)
    steps.note_order(step, request.order)
    tx.save_step(run, step)
    return permit


def _spawn(
    tx: Transaction, run: Run, step: types.Step, request: work.Request, wanted: Creation, idempotency_key: str
) -> types.Step:
    if step.state == types.STEP_STATE_OPEN:
        raise InDoubt(f"the effect {step.name!r} is in doubt, and may not be repeated as a spawn")
    child = spawning.spawn(tx, run, wanted, idempotency_key, request.begin_effect.child.detached)
    step.state = types.STEP_STATE_DONE
    step.idempotency_key = idempotency_key
    step.child_id = child.id
    step.result_json = json.dumps(child.id)
    step.version = request.begin_effect.version
    step.follows_timeout = request.begin_effect.follows_timeout
    step.sequence = step.sequence and tx.token
    steps.note_error(step, "", "")
    steps.note_start(tx, step)
    steps.note_end(tx, step, None)
    steps.note_order(step, request.order)
    tx.save_step(run, step)
    attempts.credit_progress(tx, run, request)
    return step


def _may_repeat(run: Run, step: types.Step) -> bool:
    """The attempt beyond `max_attempts` is granted only for asking the provider."""
    is_extra_attempt = run.attempts_used > (run.retry or Retry()).max_attempts
    return step.HasField("repeat_until_us") and not (is_extra_attempt and step.reconcile)


def _was_tried_by(step: types.Step, token: int) -> bool:
    return any(intent.token == token and intent.outcome == types.OUTCOME_UNKNOWN for intent in step.intents)


def _permit(tx: Transaction, run: Run, step: types.Step, doubtful: bool) -> work.Permit:
    assert run.lease is not None
    permit = work.Permit(idempotency_key=idempotency_key(tx.state.namespace, run, step.name))
    bound = tx.now.trusted
    expires_at = run.expires_at
    run.lease.awaits_clock = False
    if bound is None:
        # Whether the provider still remembers a key is a question about the time.
        if run.definition.policy.on_uncertain is OnUncertain.FINISH and not doubtful:
            return permit
        run.lease.awaits_clock = True
        raise ClockUncertain(tx.now.reason)
    if expires_at is not None:
        if gate(tx.now, Utc(0), expires_at) is Verdict.EXPIRED:
            tx.log("expired_effect_refused", run=run.id, effect=step.name)
            raise RunExpired(f"the run {run.id!r} expired at {stamp(expires_at)}")
        permit.fresh_for_us = expires_at - bound.latest
    if doubtful and step.HasField("repeat_until_us") and bound.latest >= Utc(step.repeat_until_us):
        step.ClearField("repeat_until_us")
        tx.save_step(run, step)
    return permit


def report(tx: Transaction, session: Session, request: work.Request, large_result: LargeValue | None) -> None:
    """Record a result. It needs no lease, since a late answer is still true; but it speaks only for its own intent."""
    lease = request.lease
    report = request.report_effect
    run = attempts.leased_run(tx, session, lease) if report.reconciled else tx.run(lease.run_id)
    step = tx.find_step(run, slot_of(types.STEP_KIND_EFFECT, report.name))
    if step is None:
        if report.outcome == types.OUTCOME_NOT_PERFORMED:
            return
        raise NotFound(f"the run {run.id!r} has no effect {report.name!r}")
    if report.reconciled:
        tx.store_value(large_result)
        _reconciled(tx, run, step, request)
        return

    sender = (lease.token, session.worker, report.begin_id)
    intent = next((i for i in step.intents if (i.token, i.worker, i.request_id) == sender), None)
    if intent is None:
        if report.outcome == types.OUTCOME_NOT_PERFORMED:
            return
        raise StaleToken(f"token {lease.token} had no permit for the effect {report.name!r}")
    if step.state == types.STEP_STATE_DONE or not is_open(intent):
        _after_the_answer(tx, run, step, intent, report.outcome)
        return

    tx.store_value(large_result)
    intent.outcome = report.outcome
    steps.note_error(step, report.error, report.traceback)
    steps.note_end(tx, step, report.duration_us if report.HasField("duration_us") else None)
    if report.outcome == types.OUTCOME_PERFORMED:
        step.state = types.STEP_STATE_DONE
        step.result_json = report.result_json
        step.lost = _has_no_result(report)
        step.untyped = report.untyped
        if run.lease is None:
            tries.restore(tx, run, step.name)
        elif lease.token == run.token:
            tries.confirm(tx, run, step.name)
        attempts.credit_progress(tx, run, request)
    elif not any(map(is_open, step.intents)):
        step.state = types.STEP_STATE_NOT_PERFORMED
        step.final = report.final
        step.refused_at = tx.token if report.refused else 0
    tx.save_step(run, step)
    _log(tx, run, step, lease.token, report.outcome)
    if run.lease is None:
        if step.state != types.STEP_STATE_OPEN:
            attempts.carry_on(tx, run, charged=step.state != types.STEP_STATE_DONE)
    elif run.revoked and not run.has_effect_in_flight():
        attempts.fail(tx, run, run.revoked)


def _has_no_result(report: work.ReportEffect) -> bool:
    return report.outcome == types.OUTCOME_PERFORMED and bool(report.error) and not report.result_json


def _after_the_answer(
    tx: Transaction, run: Run, step: types.Step, intent: types.Intent, outcome: types.Outcome
) -> None:
    """The first answer stands. A report that cannot be squared with it is raised."""
    if is_open(intent):
        # The effect counts as done without this intent's word: wrongly, if no intent can have done it.
        intent.outcome = outcome
        agrees = any(other.outcome != types.OUTCOME_NOT_PERFORMED for other in step.intents)
    else:
        agrees = outcome in (intent.outcome, types.OUTCOME_UNKNOWN)
    if agrees:
        tx.count("duplicate_request")
    elif not step.contradicted:
        step.contradicted = True
        tx.state.metrics.contradictions.append((tx.now.mono, run.id, step.name))
        tx.log("effect_contradicted", run=run.id, effect=step.name, token=intent.token)
    tx.save_step(run, step)


def _reconciled(tx: Transaction, run: Run, step: types.Step, request: work.Request) -> None:
    report = request.report_effect
    if not any(doubt is step for doubt in run.doubts()) or _has_intent(step, run.token):
        tx.count("duplicate_request")
        return
    if report.error:
        steps.note_error(step, report.error, report.traceback)
    if report.outcome != types.OUTCOME_UNKNOWN:
        record_outcome(tx, step, report.outcome == types.OUTCOME_PERFORMED, report.result_json, "reconcile")
        step.lost = _has_no_result(report)
        step.untyped = report.untyped
        _log(tx, run, step, run.token, report.outcome)
    if report.outcome == types.OUTCOME_PERFORMED:
        tries.confirm(tx, run, step.name)
        tries.restore(tx, run, step.name)
        attempts.credit_progress(tx, run, request)
    tx.save_step(run, step)


def _has_intent(step: types.Step, token: int) -> bool:
    return any(intent.token == token and is_open(intent) for intent in step.intents)


def record_outcome(tx: Transaction, step: types.Step, performed: bool, result_json: str, by: str) -> None:
    """Someone other than the worker that tried it says what happened."""
    step.settled_by = by
    if not step.HasField("ended_at_us"):
        steps.note_end(tx, step, None)
    if performed:
        step.state = types.STEP_STATE_DONE
        step.result_json = result_json
        return
    step.state = types.STEP_STATE_NOT_PERFORMED
    for intent in filter(is_open, step.intents):
        intent.outcome = types.OUTCOME_NOT_PERFORMED


def _log(tx: Transaction, run: Run, step: types.Step, token: int, outcome: int) -> None:
    event = types.Outcome.Name(outcome).lower().replace("outcome", "effect")
    tx.log(event, run=run.id, effect=step.name, token=token, idempotency_key=step.idempotency_key)
