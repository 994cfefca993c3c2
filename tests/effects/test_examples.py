import os
import subprocess
import sys
from datetime import timedelta

import pytest

from examples import morning_digest, refund_with_approval


@pytest.mark.parametrize(
    ("example", "words", "times"),
    [("morning_digest", "mail to", 3), ("refund_with_approval", "refunded 1999", 1), ("agent_loop", "[key", 2)],
)
async def test_each_runs_as_written(stage, client, example, words, times):
    env = os.environ | {"CLOCKFENCE_ADDRESS": stage.address}
    out = subprocess.check_output([sys.executable, f"examples/{example}.py"], env=env, text=True, timeout=60)  # noqa: ASYNC221
    assert out.count(words) == times


def test_a_refund_is_paid_once_through_a_crash(clockfence):
    clockfence.add_worker(refund_with_approval.worker)
    clockfence.client.enqueue("refund", {"cents": 500}, id="r1")
    clockfence.advance(timedelta(days=2))
    clockfence.client.send_event("r1", "approval", True)
    clockfence.crash(after_effect="pay")
    clockfence.advance(60)
    assert clockfence.client.get_run("r1").result == "refunded 500 cents"
    assert list(refund_with_approval.payments.values()) == [500]


def test_digests_go_out_at_seven_in_each_zone(kit):
    kit.add_worker(morning_digest.worker)
    for user, zone in morning_digest.USERS.items():
        kit._do(morning_digest.subscribe(kit.client._inner, user, zone))
    kit.advance(timedelta(days=1))
    hours = {run.zone: run.finished_at.hour for run in kit.client.get_runs(state="SUCCEEDED")}
    assert hours == {"Europe/Berlin": 6, "America/New_York": 12, "Asia/Tokyo": 22}
