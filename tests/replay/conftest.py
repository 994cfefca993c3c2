import pytest

from worker_sdk import Worker


class Job:
    """The run "job" in the kit, and the provider that its effects call."""

    def __init__(self, kit):
        self._kit = kit
        self.paid = []
        self.tries = []

    def deploy(self, handler, **options):
        worker = Worker()
        worker.handler("job", **options)(handler)
        self._kit.deploy(worker)

    def start(self, handler, payload=None, *, for_s=60, **options):
        self.deploy(handler, **options)
        self._kit.client.enqueue("job", payload, id="job")
        return self.advance(for_s)

    def advance(self, seconds):
        self._kit.advance(seconds)
        return self._kit.client.get_run("job")

    def step(self, name):
        return next(step for step in self._kit.client.get_steps("job") if step.name == name)

    def pays(self, name, *errors):
        """An effect's function that raises each error in turn, and pays from then on."""

        async def pay(permit):
            self.tries.append(name)
            if self.tries.count(name) <= len(errors):
                raise errors[self.tries.count(name) - 1]
            self.paid.append(name)
            return f"receipt for {name}"

        return pay

    def answers(self, name, *errors):
        """Likewise for a step."""

        async def answer():
            self.tries.append(name)
            if self.tries.count(name) <= len(errors):
                raise errors[self.tries.count(name) - 1]
            return name

        return answer


@pytest.fixture
def job(kit):
    return Job(kit)
