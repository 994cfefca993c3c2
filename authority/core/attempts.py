"""One lease on a run: how it begins, each way in which it can end, and what follows."""

from collections.abc import Sequence

from authority.clock.units import Mono
from authority.core import limits, runs
from authority.core.batch import Batch, slot_of
from authority.core.definition import Retry
from authority.core.model import NOT_STARTED, Lease, Run, Session, spread_us
from authority.core.state import State
from worker_sdk.enums import RunState
from worker_sdk.errors import StaleToken
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work


def begin(batch: Batch, run: Run, session: Session) -> None:
    state, bound = batch.state, batch.now.need_trust()
    run.move(RunState.RUNNING)
    state.tally.lateness.add(bound.earliest - run.due_at)
    # Counted before it runs, so that a run which kills its worker still comes to an end.
    run.attempt += not run.resumes
    run.resumes = False
    run.wake_at = run.throttled_until = None
    run.retry = run.definition.policy.retry or session.retries[run.definition.action]
    claim = types.Claim()
    claim.attempt, claim.worker, claim.lease_ttl_us = run.attempt, session.worker, session.ttl_us
    claim.token, claim.authority_version = batch.token, state.head.term
    clock = claim.clock
    clock.earliest_us, clock.latest_us = int(bound.earliest), int(bound.latest)
    clock.offset_us, clock.source = batch.now.offset_us, batch.now.source
    run.claims = (*run.claims, claim)[-limits.CLAIMS_KEPT :]
    if run.key_held_since is None:
        run.key_held_since = bound.earliest
        state.queues.holders[run.fence_key] = run
    hold(state, run, batch.now.mono)
    runs.save(batch, run)


def hold(state: State, run: Run, now: Mono) -> None:
    """Start one full TTL for the run's latest claim."""
    claim, timeout_us = run.claims[-1], run.definition.policy.timeout_us
    timeout_at = None if timeout_us is None else now + timeout_us
    run.lease = Lease(claim.worker, claim.lease_ttl_us, now + claim.lease_ttl_us, timeout_at)
    state.load.setdefault(claim.worker, {})[run.id] = run
    state.running[run.definition.action] += 1
    watch(state, run, run.lease)


def excuse_all(state: State) -> None:
    for held in state.load.values():
        for run in held.values():
            assert run.lease is not None
            run.lease.excused = True


def watch(state: State, run: Run, lease: Lease) -> None:
    state.lapses.put(run, lease.until if lease.timeout_at is None else min(lease.until, lease.timeout_at))


def leased(batch: Batch, session: Session, lease: work.Lease, *, even_revoked: bool = False) -> Run:
    """The run, if this worker holds it under this token."""
    run = batch.state.load.get(session.worker, {}).get(lease.run_id)
    if run is None or run.token != lease.token or (run.revoked and not even_revoked):
        batch.log("stale_token_refused", run=lease.run_id, token=lease.token, worker=session.worker)
        raise StaleToken(f"token {lease.token} no longer holds the run {lease.run_id!r}")
    return run


def check_lapse(batch: Batch, run: Run) -> None:
    """Its watch has fired. Heartbeats move `until` without moving the watch."""
    lease, now = run.lease, batch.now.mono
    assert lease is not None
    if now >= lease.until:
        batch.log("lease_lapsed", run=run.id, token=run.token, worker=lease.worker)
        fail(batch, run, run.revoked or f"the lease lapsed: no heartbeat from {lease.worker}")
    elif lease.timeout_at is None or now < lease.timeout_at:
        watch(batch.state, run, lease)
    elif lease.held_by_clock and not batch.state.is_acting(run):
        _tell(batch, run, "the attempt timed out while the clock held it")
        hand_back(batch, run, "timed out while the clock held it")
    else:
        lease.timeout_at = None
        watch(batch.state, run, lease)
        revoke(batch, run, f"the attempt timed out after {(run.definition.policy.timeout_us or 0) / 1e6:g} s")


def credit_progress(batch: Batch, run: Run, request: work.Request) -> None:
    """A run that has recorded something new gets back the attempts that it used before this one."""
    if request.is_progress and run.attempts_used > 1 and run.lease is not None and run.token == request.lease.token:
        run.attempts_forgiven = run.attempt - 1
        batch.save_run(run)


def revoke(batch: Batch, run: Run, why: str) -> None:
    """Stop the attempt. An effect in flight has until the lease lapses to report, which spares a doubt."""
    run.revoked = why
    _tell(batch, run, why)
    if batch.state.is_acting(run):
        batch.save_run(run)
    else:
        fail(batch, run, why)


def _tell(batch: Batch, run: Run, why: str) -> None:
    if session := batch.state.sessions.get(run.claims[-1].worker):
        batch.frames[session].revocations.add(lease=work.Lease(run_id=run.id, token=run.token), why=why)


def finish(batch: Batch, session: Session, lease: work.Lease, report: work.Finish) -> None:
    if lease.run_id not in batch.state.load.get(session.worker, {}):
        batch.count("finish_ignored")  # Sent twice, or after the lease ended.
        raise StaleToken(f"the attempt at {lease.run_id!r} had already ended")
    run = leased(batch, session, lease, even_revoked=True)
    error = report.error[: limits.TEXT_CHARS]
    in_doubt = bool(batch.state.doubts(run)) or batch.state.is_acting(run)
    if report.skipped:
        run.skipped = _names(report.skipped)
    match report.ending:
        case _ if run.revoked:
            fail(batch, run, run.revoked)
        case work.Finish.ENDING_DECLINED:
            decline(batch, run)
        case work.Finish.ENDING_HANDED_BACK:
            hand_back(batch, run, "handed back by a draining worker")
        case work.Finish.ENDING_LEASE_LOST if run.lease and run.lease.excused:
            hand_back(batch, run, "given up while no leader answered")
        case work.Finish.ENDING_SUCCEEDED if not in_doubt:
            _end(batch, run, "succeeded")
            run.result_json = report.result_json
            runs.conclude(batch, run, RunState.SUCCEEDED, error="")
        case work.Finish.ENDING_SUSPENDED if not in_doubt and report.waits:
            if report.retry_after_us:
                now = batch.now.mark if batch.now.bound is None else batch.now.bound.latest
                run.throttled_until = now + report.retry_after_us
            _suspend(batch, run, tuple({slot_of(wait.kind, wait.name): None for wait in report.waits}))
        case work.Finish.ENDING_HELD if not run.cancelled:
            _hold_for_operator(batch, run, report.hold)
        case work.Finish.ENDING_EXPIRED if run.expires_at is not None and not in_doubt:
            # The worker's deadline errs early. The state is stored only once it is certain.
            _end(batch, run, "refused an effect as expired")
            run.move(RunState.READY)
            run.wake_at = run.expires_at
            runs.save(batch, run)
        case _:
            error = error or ("an effect has no result" if in_doubt else "the worker gave no reason")
            traceback = report.traceback[-limits.TRACEBACK_CHARS :]
            fail(batch, run, error, traceback, final=report.final, retry_after_us=report.retry_after_us)


def _names(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(name[: limits.NAME_BYTES] for name in names[: limits.SKIPPED_NAMES])


def _hold_for_operator(batch: Batch, run: Run, hold: types.Hold) -> None:
    _end(batch, run, "held for an operator")
    run.hold = types.Hold(
        cause=hold.cause,
        name=hold.name[: limits.NAME_BYTES],
        skipped=_names(hold.skipped),
        version=hold.version[: limits.NAME_BYTES],
        detail=hold.detail[: limits.TEXT_CHARS],
    )
    batch.log("run_held", run=run.id, why=run.hold.detail)
    runs.conclude(batch, run, RunState.IN_DOUBT, run.hold.detail)


def _suspend(batch: Batch, run: Run, slots: tuple[str, ...]) -> None:
    open_steps = batch.state.open_steps.get(run.id, {})
    if run.cancelled or any(slot not in open_steps for slot in slots):
        hand_back(batch, run, "suspended")  # An event came while the handler was winding down.
    else:
        _end(batch, run, "suspended")
        run.resumes = True
        runs.suspend(batch, run, slots)


def decline(batch: Batch, run: Run) -> None:
    """The handler never started."""
    if run.is_first_start:
        run.attempt, run.key_held_since = 0, None
        batch.state.queues.release(run.fence_key)
    hand_back(batch, run, NOT_STARTED)


def hand_back(batch: Batch, run: Run, ending: str) -> None:
    _end(batch, run, ending)
    carry_on(batch, run, charged=False)


def fail(
    batch: Batch, run: Run, error: str, traceback: str = "", *, final: bool = False, retry_after_us: int = 0
) -> None:
    if run.lease is not None and run.lease.void:
        hand_back(batch, run, error)
        return
    _end(batch, run, error)
    run.error, run.traceback = error, traceback
    batch.count("attempt_failed")
    carry_on(batch, run, charged=True, final=final, retry_after_us=retry_after_us)


def _end(batch: Batch, run: Run, ending: str) -> None:
    state, worker, action = batch.state, run.claims[-1].worker, run.definition.action
    run.claims[-1].ending = ending[:200]
    run.lease, run.revoked = None, ""
    state.lapses.discard(run)
    del state.load[worker][run.id]
    if not state.load[worker]:
        del state.load[worker]
    state.running[action] -= 1
    if not state.running[action]:
        del state.running[action]


def carry_on(batch: Batch, run: Run, *, charged: bool, final: bool = False, retry_after_us: int = 0) -> None:
    """Decide what follows an attempt that did not succeed, or a doubt that has been settled."""
    retry, used = run.retry or Retry(), run.attempts_used
    stopped = final or run.cancelled

    def has_attempt(beyond_limit: int = 0) -> bool:
        return not stopped and (not charged or used < retry.max_attempts + beyond_limit)

    def can_settle(step: types.Step) -> bool:
        # Asking the provider repeats nothing, so it gets one attempt more.
        return (step.HasField("repeat_until_us") and has_attempt()) or (step.reconcile and has_attempt(1))

    for step in batch.state.doubts(run):
        if step.assume_done and not can_settle(step):
            runs.assume_done(batch, run, step)
            charged = False  # The handler must get to go on from there.
    doubts = batch.state.doubts(run)
    if not (all(map(can_settle, doubts)) if doubts else has_attempt()):
        if run.cancelled:
            runs.conclude(batch, run, RunState.CANCELLED, "it was cancelled")
        else:
            runs.conclude(batch, run, RunState.FAILED)
        return

    pause_us = max(retry_after_us, _backoff_us(run, retry, used)) if charged else 0
    if any(step.reconcile for step in doubts):
        # A request still on its way to the provider must land before the provider is asked.
        pause_us = max(pause_us, run.claims[-1].lease_ttl_us)
    run.resumes = not charged and run.attempt > 0
    runs.resume(batch, run, pause_us)


def _backoff_us(run: Run, retry: Retry, used: int) -> int:
    ceiling_us = min(retry.max_delay_us, retry.base_delay_us << min(max(used - 1, 0), 62))
    return spread_us(f"{run.id}/{run.attempt}", ceiling_us)
