"""What a user may do next. Each operation takes the story, and any refusal that it meets is fine."""

import asyncio
import contextlib
import json
from datetime import UTC, datetime, timedelta

from tests.simulator.wide import guards, outbox, stale_calls, workflows
from tests.simulator.wide.ledger import LIVE, UNFINISHED
from worker_sdk import ClockfenceError, Retry, StaleToken, codes
from worker_sdk.values import instant

IDS = ("a", "b", "c")
SCRIPTS = ("return", "return", "effect", "sleep", "event", "fail", "doubt", "large", *workflows.SCRIPTS)
_RETRY = Retry(max_attempts=2, max_delay=0.2)
_EXTREMES = (datetime(1970, 1, 1, tzinfo=UTC), datetime(8990, 1, 1, tzinfo=UTC), datetime.max.replace(tzinfo=UTC))


def _payload(story, script=None):
    padding = "x" * 3000 if story.random.random() < 0.1 else ""
    return [script or story.random.choice(SCRIPTS), next(story.serials), padding]


def _moment(story, *offsets_s):
    """The moments lie on a coarse grid, so that schedules often agree on one."""
    if story.random.random() < 0.04:
        return story.random.choice(_EXTREMES)
    return instant(story.universe.true_us // 10**6 * 10**6 + int(story.random.choice(offsets_s) * 1e6))


def _options(story):
    random = story.random

    def seldom(*choices):
        return random.choice(choices) if random.random() < 0.25 else None

    options = {
        "id": random.choice((*IDS, None)),
        "task_id": random.choice((None, None, "t", "t", "a")),
        "key": seldom("k", "k", "a"),
        "labels": seldom({"team": "x"}),
        "priority": seldom(5),
        "expires_in": seldom(0.5, 3),
        "jitter": seldom(0.2) if random.random() < 0.3 else None,
        "idempotent": seldom(True),
    }
    return {name: value for name, value in options.items() if value} | {
        "retry": _RETRY,
        "replace": random.random() < 0.6,
    }


async def schedule_once(story):
    when = story.random.choice((0, 0.4, 30, _moment(story, -1, 1, 2), _moment(story, 1, 2)))
    await story.create("schedule", when, _options(story), _payload(story))


async def schedule_recurring(story):
    random = story.random
    options = _options(story) | {"missed": random.choice(("catch_up", "skip", "coalesce"))}
    options["overlap"] = random.choice(("skip", "queue", "allow"))
    for name, offsets_s in (("start_at", (-2, 1, 200)), ("end_at", (1, 2))):
        if random.random() < 0.3:
            options[name] = _moment(story, *offsets_s)
    if random.random() < 0.2:
        today = instant(story.universe.true_us).date()
        options["skip_dates"] = [today + timedelta(random.choice((-1, 0, 1)))]
        options["zone"] = random.choice(("UTC", "America/New_York"))
    calendar = random.choice(
        ("* * * * *", "* * * * *", "FREQ=MINUTELY;COUNT=2", "FREQ=HOURLY;BYMINUTE=1,2;BYSECOND=0,1")
    )
    call, when = random.choice((("schedule", calendar), ("schedule_every", 0.7), ("schedule_every", 1)))
    await story.create(call, when, options, _payload(story))


async def schedule_like_another(story):
    """An earlier call again, with one thing changed: this is how tasks come to be shared, revived and replaced."""
    random = story.random
    if not story.created:
        return
    call, when, options, payload = random.choice(story.created[-3:])
    options = dict(options)
    match random.choice(("nothing", "id", "id", "payload", "payload", "option")):
        case "id":
            options["task_id"] = options.get("task_id") or options.get("id") or "t"
            options["id"] = random.choice(IDS)
        case "payload":
            payload = _payload(story)
        case "option":
            options.pop(
                random.choice(("start_at", "start_at", "end_at", "key", "task_id", "overlap", "skip_dates", "zone")),
                None,
            )
    await story.create(call, when, options | {"replace": random.random() < 0.8}, payload)


async def debounce(story):
    random = story.random
    options = {
        name: value for name, value in _options(story).items() if name not in ("id", "task_id", "idempotent", "replace")
    }
    id = random.choice(IDS)
    for _ in range(random.randint(1, 3)):
        story.say("director", "debounces %s %s", id, options)
        await story.client.debounce(id, 0.4, "job", _payload(story), max_wait=random.choice((None, 0.6)), **options)
        await asyncio.sleep(random.choice((0, 0.3)))


async def enqueue_in_order(story):
    """A producer's enqueues on one key must start in the order in which it made them."""
    payloads = [_payload(story, "ordered") for _ in range(story.random.randint(2, 6))]
    story.producers.append([serial for _, serial, _ in payloads])
    spans = [[story.universe.true_us, float("inf")] for _ in payloads]
    story.witness.enqueued.update(zip((json.dumps(one, separators=(",", ":")) for one in payloads), spans, strict=True))
    await asyncio.gather(
        *(story.client.enqueue("job", one, key="line", retry=_RETRY) for one in payloads), return_exceptions=True
    )
    for span in spans:
        span[1] = story.universe.true_us


async def write_to_outbox(story):
    calls = [
        (story.random.choice((0, 0.4)), _payload(story), _options(story)) for _ in range(story.random.randint(1, 7))
    ]
    await story.outbox.commit(calls)


async def change_schedule(story):
    client = story.client
    change = story.random.choice(
        (
            client.cancel_schedule,
            client.cancel_schedule,
            client.pause_schedule,
            client.resume_schedule,
            client.trigger_schedule,
        )
    )
    id = story.any_schedule_id()
    story.say("director", "%s %s", change.__name__, id)
    await change(id)


async def resume_skipping(story):
    await story.client.resume_schedule(story.any_schedule_id(), skip_missed=True)


async def cancel_by_label(story):
    await story.client.cancel_schedules(labels={"team": "x"})


async def backfill(story):
    start = _moment(story, -2, -5, -20, -200)
    id = story.any_schedule_id()
    story.say("director", "backfills %s from %s", id, start)
    run_ids = await story.client.backfill_schedule(id, start, max(start, _moment(story, 0)))
    story.universe.demand(len(run_ids) <= story.quota.pending, "limits", "a backfill made %d runs", len(run_ids))


async def change_run(story):
    id = story.any_run_id()
    if story.random.random() < 0.5:
        story.say("director", "cancels the run %s", id)
        story.witness.cancelled_by_hand.add(id)
        await story.client.cancel_run(id)
    else:
        story.say("director", "retries %s", id)
        await story.client.retry_run(id)


async def answer_run(story):
    await story.help_on(story.any_run_id())


async def hold_a_lease(story):
    with contextlib.suppress(StaleToken, TimeoutError):
        async with story.client.lease("profile", ttl=1, wait=2) as lease:
            await story.client.is_current(lease.token, lease="profile")


async def trigger_guard(story):
    """Several hosts trigger one guard at about the same moment. Often it is one that has been triggered before."""
    random = story.random
    if not story.guard_calls or random.random() < 0.35:
        when = random.choice(({}, {"due": _moment(story, -1, 0, 1, 2)}, {"cron": "* * * * *"}, {"cron": "*/2 * * * *"}))
        options = {name: value for name, value in _options(story).items() if name in ("key", "labels", "expires_in")}
        options |= {"wait": random.choice((0, 1, 3)), "ttl": random.choice((1, 4))}
        story.guard_calls.append((random.choice(guards.NAMES), when | options))
    name, options = random.choice(story.guard_calls[-2:])
    for _ in range(random.randint(1, 3)):
        caller = guards.GuardCaller(story, name, options)
        story.guards.append(caller)
        if random.random() < 0.3:
            story.mistreat(caller.process)
        await asyncio.sleep(random.choice((0, 0, 0.3)))


async def explain(story):
    id = story.any_run_id()
    before = story.witness.stored_runs.get(id)
    told = await story.client.explain(id)
    after = story.witness.stored_runs.get(id)
    if before and after and before.record == after.record and before.record.run.state in UNFINISHED:
        story.universe.demand(told.run and told.run.id == id, "ownership", "%s is explained by another's story", id)


async def list_runs(story):
    random = story.random
    since, until = sorted((_moment(story, -100, -1, 0, 1), _moment(story, 1, 100)))
    choices = {
        "schedule_id": random.choice((*IDS, "t")),
        "labels": {"team": "x"},
        "since": since,
        "until": until,
        "action": "job",
    }
    choices["state"] = random.choice(("READY", "WAITING", "IN_DOUBT", "CANCELLED", "SUCCEEDED"))
    filters = dict(random.sample(sorted(choices.items()), random.randint(0, 3)))

    def matches(run):
        names = (run.task_id, run.record.versioned.schedule_id, *run.record.shared_with)
        at = instant(run.record.run.scheduled_at_us)
        return (
            not run.record.pruned
            and filters.get("schedule_id", run.task_id) in names
            and filters.get("action", run.definition.action) == run.definition.action
            and filters.get("labels", {}).items() <= dict(run.definition.labels).items()
            and filters.get("state") in (None, codes.RUN_STATES.member(run.record.run.state))
            and filters.get("since", at) <= at <= filters.get("until", at)
        )

    listed, steady = await _while_watching(story, "stored_runs", story.client.get_runs(**filters))
    found = [run.id for run in listed if run.id in steady]
    expected = [id for id, run in steady.items() if matches(run)]
    story.universe.demand(
        sorted(found) == sorted(expected), "listing", "runs by %s: %s, not %s", filters, found, expected
    )
    places = [
        (1, -run.record.filed) if run.record.filed else (0, run.record.run.scheduled_at_us)
        for run in map(steady.get, found)
    ]
    story.universe.demand(places == sorted(places), "listing", "runs by %s are out of order: %s", filters, found)


async def list_schedules(story):
    state = story.random.choice((None, None, "PAUSED", "CANCELLED", "FINISHED"))
    listed, steady = await _while_watching(story, "stored_schedules", story.client.get_schedules(state=state))
    states = LIVE if state is None else [codes.SCHEDULE_STATES.parse(state)]
    expected = {id for id, schedule in steady.items() if schedule.state in states}
    found = {schedule.id for schedule in listed if schedule.id in steady}
    # A finished schedule may be a tombstone, which is not listed. A live one's time may move it between pages.
    is_right = found == expected if state in (None, "PAUSED") and story.is_still else found <= expected
    story.universe.demand(is_right, "listing", "%s schedules: %s, not %s", state, found, expected)


async def _while_watching(story, name, items):
    """The listing, and the records that no commit changed while it was made."""
    story.witness.changed = changed = set()
    commits = story.witness.commits
    listed = [item async for item in items]
    story.is_still = story.witness.commits == commits
    return listed, {id: record for id, record in getattr(story.witness, name).items() if (name, id) not in changed}


async def list_by_id(story):
    prefix = story.random.choice((*IDS, "t", "t:", story.any_run_id()[:3]))
    listed, steady = await _while_watching(story, "stored_runs", story.client.get_runs(id_prefix=prefix))
    found = [run.id for run in listed if run.id in steady]
    expected = sorted(id for id, run in steady.items() if id.startswith(prefix) and not run.record.pruned)
    # A commit may evict a run or load it, which moves its record without changing it.
    is_right = found == expected if story.is_still else set(found) <= set(expected)
    story.universe.demand(is_right, "listing", "runs from %r: %s, not %s", prefix, found, expected)


async def retry_as_seen(story):
    """An operator acts on what they saw a while ago."""
    seen = await story.client.get_run(story.any_run_id())
    if seen is not None and seen.state == "FAILED":
        await story.client.retry_run(seen.id, if_revision=seen.revision)
        await asyncio.sleep(story.random.choice((0, 0.5)))
        with contextlib.suppress(ClockfenceError):
            await story.client.retry_run(seen.id, if_revision=seen.revision)
            story.universe.demand(False, "P6", "%s was retried twice from one revision", seen.id)


async def back_up(story):
    await story.back_up()


async def restore(story):
    await story.restore()


async def outage(story):
    """It is short if an interval would catch up with hundreds of runs, since each commit is checked against all."""
    catches_up = any(
        call == "schedule_every" and options["missed"] == "catch_up" for call, _, options, _ in story.created
    )
    await story.switch_off_for(8 if catches_up else story.random.choice((70, 200)))


async def perform(story, operation):
    try:
        await operation(story)
    except ClockfenceError as error:
        story.say("director", "%s is refused: %r", operation.__name__, error)
        story.universe.demand(type(error) is not ClockfenceError, "P8", "%s failed: %s", operation.__name__, error)


WEIGHTS = {
    schedule_once: 8,
    schedule_recurring: 6,
    schedule_like_another: 14,
    debounce: 3,
    workflows.send_messages: 4,
    workflows.claim_a_child: 2,
    enqueue_in_order: 3,
    write_to_outbox: 3,
    outbox.relay_again: 3,
    change_schedule: 10,
    resume_skipping: 1,
    cancel_by_label: 1,
    backfill: 3,
    change_run: 4,
    answer_run: 2,
    hold_a_lease: 1,
    trigger_guard: 7,
    explain: 3,
    list_runs: 5,
    list_schedules: 2,
    list_by_id: 2,
    retry_as_seen: 1,
    stale_calls.resume_again: 1,
    stale_calls.change_as_seen: 1,
    back_up: 1,
    restore: 1,
    outage: 1,
}
