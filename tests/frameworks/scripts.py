"""What the tests of every framework share: a model's script, a provider that pays, and a run."""

from typing import NamedTuple

from worker_sdk import NotPerformed, Retry, Worker, current_permit


class Call(NamedTuple):
    tool: str
    arguments: dict | str
    id: str = "call-1"


def pay(cents, id="call-1"):
    return Call("pay", {"cents": cents}, id)


class Script:
    """A model that makes one turn's calls in each answer, and then repeats all that the tools told it."""

    def __init__(self, *turns):
        self.turns = [turn if isinstance(turn, list) else [turn] for turn in turns]
        self.asked = []
        """For each request, how many answers came before it in its conversation."""
        self.failures = {}
        """By that same number, an error to raise once."""

    def answer(self, turn, results):
        self.asked.append(turn)
        if turn in self.failures:
            raise self.failures.pop(turn)
        return self.turns[turn] if turn < len(self.turns) else " | ".join(map(str, results))


class Bank:
    """Pays whenever it is told to."""

    def __init__(self):
        self.paid = []
        self.keys = []
        self.before_paying = []
        self.after_paying = []
        """Errors to raise, one for each call."""

    def pay(self, cents):
        if self.before_paying:
            raise self.before_paying.pop(0)
        self.paid.append(cents)
        self.keys.append(current_permit() and current_permit().idempotency_key)
        if self.after_paying:
            raise self.after_paying.pop(0)
        return f"paid {cents}"

    def look_up(self, permit, arguments):
        if permit.idempotency_key not in self.keys:
            raise NotPerformed
        return f"found {arguments['cents']}"


class Job:
    """The run "job", whose every change is followed by enough time for its retries."""

    def __init__(self, kit):
        self.kit = kit

    def serve(self, handler, payload=None):
        worker = Worker()
        worker.handler("job", retry=Retry(max_attempts=3))(handler)
        self.kit.add_worker(worker)
        self.kit.client.enqueue("job", payload, id="job")

    def start(self, handler, payload=None):
        self.serve(handler, payload)
        return self.settle()

    def settle(self):
        self.kit.advance(600)
        return self.kit.client.get_run("job")

    def resolve(self, effect, **answer):
        self.kit.client.resolve("job", effect, **answer)
        return self.settle()

    def send(self, event, value=True):
        self.kit.client.send_event("job", event, value)
        return self.settle()

    def names(self, kind):
        return [step.name for step in self.kit.client.get_steps("job") if step.kind.name == kind]
