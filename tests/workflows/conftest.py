from collections import Counter

import pytest

from worker_sdk import Worker


class App:
    """Handlers in the kit, and the provider that their effects call."""

    def __init__(self, kit):
        self.kit = kit
        self.client = kit.client
        self.worker = Worker()
        self.handler = self.worker.handler
        self.paid = []
        self.passes = Counter()  # By run id.

    def deploy(self):
        self.kit.deploy(self.worker)
        self.worker = Worker()
        self.handler = self.worker.handler

    def start(self, action, payload=None, *, for_s=0, **options):
        if self.worker.handlers:
            self.deploy()
        self.client.enqueue(action, payload, id=action, **options)
        return self.advance(for_s, action)

    def advance(self, seconds, run_id):
        self.kit.advance(seconds)
        return self.client.get_run(run_id)

    def pays(self, what, error=None):
        async def pay(permit):
            self.paid.append(what)
            if error:
                raise error
            return f"receipt for {what}"

        return pay

    def states(self, action):
        return Counter(str(run.state) for run in self.client.get_runs(action=action))

    def stream(self, run_id, after=0):
        return [item.value for item in self.client.stream(run_id, after=after) if not item.superseded]


@pytest.fixture
def app(kit):
    return App(kit)


@pytest.fixture
def evicting(kit):
    """All that can leave the leader's memory does so at once."""
    kit.world.quota.resident = 0
