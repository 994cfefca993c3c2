"""What a console asks: lists by id, counts, upcoming times, and changes that name a revision."""

from datetime import timedelta

import pytest

from authority.api import by_id, history
from tests.helpers import START, at
from worker_sdk import Conflict, DoNotRetry
from worker_sdk.wire import authority_pb2 as api


def ask(kit, method, request):
    return kit._do(kit.world.answer(method, request))


def paged(kit, method, request):
    while True:
        yield (page := ask(kit, method, request))
        if not page.next_page:
            return
        request.page = page.next_page


@pytest.mark.parametrize("resident", [0, 1000])
def test_a_prefix_finds_finished_pending_and_evicted_work_in_order_of_id(kit, hire, resident):
    kit.world.quota.resident = resident
    hire()
    for number in range(12):
        kit.client.schedule(number % 2 * 86_400, "job", id=f"é-{number:02}", labels={"third": str(number % 3)})
    kit.client.schedule(86_400, "job", id="other", task_id="é-shared")
    kit.client.schedule("0 9 * * *", "job", id="é-daily")
    kit.client.enqueue("job", id="é")
    kit.advance(1)
    numbered = [f"é-{number:02}" for number in range(12)]
    pages = paged(kit, "ListRuns", api.ListRunsRequest(id_prefix="é-", preview=api.Preview(items=5)))
    assert [run.id for page in pages for run in page.items] == [*numbered, "é-shared"]
    assert [
        run.id for run in kit.client.get_runs(id_prefix="é-", state="succeeded", labels={"third": "0"})
    ] == numbered[::6]
    assert [run.id for run in kit.client.get_runs(id_prefix="é-0", since=START + timedelta(hours=1))] == numbered[
        1:10:2
    ]
    assert [one.id for one in kit.client.get_schedules(id_prefix="é-")] == [*numbered[1::2], "é-daily"]
    assert [one.id for one in kit.client.get_schedules(id_prefix="é-", state="finished")] == numbered[::2]
    assert [one.id for one in kit.client.get_schedules(id_prefix="o")] == ["other"]


def test_a_list_by_id_goes_on_past_a_page_on_which_nothing_matches(kit, hire, monkeypatch):
    monkeypatch.setattr(by_id, "PAGE_ITEMS", 3)
    hire()
    for number in range(10):
        kit.client.enqueue("job", id=f"order-{number}", labels={"late": str(number > 7)})
    kit.advance(1)
    found = kit.client.get_runs(id_prefix="order-", state="succeeded", labels={"late": "True"})
    assert [run.id for run in found] == ["order-8", "order-9"]


@pytest.mark.slow
def test_a_count_goes_on_where_it_stopped(kit, hire):
    hire()
    for number in range(1300):
        kit.client.schedule(0 if number % 13 else 60, "job")
    kit.advance(1)
    counts = [page.count for page in paged(kit, "CountRuns", api.ListRunsRequest(action="job"))]
    assert len(counts) > 1
    assert sum(counts) == 1300
    assert ask(kit, "CountSchedules", api.ListSchedulesRequest()) == api.Count(count=100)


def test_workers_and_leases_are_paged_by_name(kit, hire):
    for _ in range(3):
        hire()
    kit.run_until_idle()
    first = ask(kit, "ListWorkers", api.ListByNameRequest(most=2))
    rest = ask(kit, "ListWorkers", api.ListByNameRequest(after=first.items[-1].id))
    assert [(len(page.items), page.total, page.has_more) for page in (first, rest)] == [(2, 3, True), (1, 3, False)]
    with kit.client.lease("lock-b", 20) as held, kit.client.lease("other"):
        [lease] = ask(kit, "ListLeases", api.ListByNameRequest(prefix="lock")).items
    assert (lease.name, lease.token, lease.ttl_us) == ("lock-b", held.token, 20_000_000)


def test_explain_gives_the_next_times(kit):
    kit.client.schedule("0 9 * * 1", "job", id="weekly", zone="Europe/Berlin", end_at=START + timedelta(days=10))
    upcoming_us = ask(kit, "Explain", api.ExplainRequest(id="weekly")).upcoming_us
    assert [at_us / 1e6 - START.timestamp() for at_us in upcoming_us] == [8 * 3600, (7 * 24 + 8) * 3600]


def test_an_answer_to_one_doubt_is_not_taken_for_the_next(kit, hire):
    def time_out(permit):
        raise TimeoutError

    hire(lambda run: run.effect("pay", time_out))
    kit.client.enqueue("job", id="job")
    seen = kit.client.wait("job")
    kit.restart()
    kit.client.resolve("job", "pay", performed=False, if_revision=seen.revision)
    kit.advance(30)
    assert kit.client.get_run("job").state == "IN_DOUBT"
    with pytest.raises(Conflict, match="has changed since"):
        kit.client.resolve("job", "pay", performed=False, if_revision=seen.revision)
    with pytest.raises(Conflict, match="has changed since"):
        kit.client.cancel_run("job", if_revision=seen.revision)


def test_a_run_that_failed_again_is_not_retried_from_an_old_view_and_each_attempt_has_its_end(kit, hire):
    async def fail(run):
        raise DoNotRetry

    hire(fail)
    kit.client.enqueue("job", id="job")
    seen = kit.client.wait("job")
    kit.advance(10)
    kit.client.retry_run("job", if_revision=seen.revision)
    first, second = kit.client.wait("job").claims
    with pytest.raises(Conflict, match="is now FAILED"):
        kit.client.retry_run("job", if_revision=seen.revision)
    assert first.claimed_at <= first.ended_at < second.claimed_at <= second.ended_at


def test_filters_on_history_combine_across_pages_that_find_nothing(kit, hire, monkeypatch):
    async def body(run):
        if run.payload % 2:
            raise DoNotRetry

    monkeypatch.setattr(history, "_POSTINGS_PASSED_OVER", 2)
    hire(body)
    for number in range(30):
        kit.client.schedule(number // 2, "job", number, labels={"third": str(number % 3)})
    kit.advance(20)
    found = kit.client.get_runs(state="failed", labels={"third": "0"}, action="job", until=START + timedelta(seconds=8))
    assert [run.payload for run in found] == [15, 9, 3]
    first = ask(
        kit, "ListRuns", api.ListRunsRequest(action="absent", labels={"third": "0"}, page=history.NEWEST.encode())
    )
    assert (len(first.items), bool(first.next_page)) == (0, True)


@pytest.mark.parametrize("prefix", ["", "job"])
def test_one_listing_has_the_runs_in_every_unfinished_state(kit, hire, prefix):
    hire(lambda run: run.sleep("nap", run.payload))
    kit.client.enqueue("job", 3600, id="job-waiting")
    kit.client.enqueue("job", 1, id="job-done")
    kit.client.schedule(3600, "job", id="job-ready")
    kit.advance(5)
    request = api.ListRunsRequest(unfinished=True, id_prefix=prefix)
    page = kit._do(kit.client._inner.calls.call("ListRuns", request, api.RunPage))
    assert (sorted(run.id for run in page.items), page.next_page) == (["job-ready", "job-waiting"], b"")


def test_runs_that_were_cancelled_before_they_were_due_are_listed_last_finished_first(kit):
    for task_id in ("doc", "second", "third"):
        kit.client.schedule(at(5000), "job", id="doc", task_id=task_id, replace=True)
        kit.advance(10)
    kit.client.cancel_schedule("doc")

    listed = kit.client.get_runs(schedule_id="doc", since=at(1000))

    assert [run.id for run in listed] == ["third", "second", "doc"]
