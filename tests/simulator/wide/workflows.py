"""The handlers and the calls of a wide history that use children, messages, streams, tenants and `on_failure`."""

import contextlib
from collections import Counter

from worker_sdk import ChildFailed, Per, Retry

SCRIPTS = ("parent", "parent", "chat", "emit", "throttle")
_CHILD_SCRIPTS = ("return", "effect", "sleep", "fail", "doubt", "large", "parent")
_RETRY = Retry(max_attempts=2, max_delay=0.2)
_TURNS = 2


class Workflows:
    def __init__(self, story):
        self._story = story
        self._random = story.random
        self._demand = story.universe.demand
        self.worker_options = {"others": [("clean_up", self._clean_up)]}
        if self._random.random() < 0.4:
            self.worker_options["on_failure"] = "clean_up"
        if self._random.random() < 0.3:
            self.worker_options["per_action"] = Per("team", 1)
        if self._random.random() < 0.2:
            self.worker_options["rate_limit"] = Per("team", (4, 0.5))
        self.forget()

    def forget(self):
        """A restore forgets what has happened."""
        self._answered = Counter()  # By message.

    async def perform(self, run, script, pay):
        await getattr(self, f"_{script}")(run, pay)

    async def _parent(self, run, pay):
        async def plan():
            scripts = self._random.choices(
                _CHILD_SCRIPTS[: -1 if run.parent_id else None], k=self._random.randint(1, 3)
            )
            children = [[[script, next(self._story.serials), ""], self._random.random() < 0.25] for script in scripts]
            return children, self._random.random() < 0.75

        planned, joins = await run.step("plan", plan)
        children = [
            await run.spawn(f"c{number}", "job", payload, detached=detached, retry=_RETRY, labels=run.labels)
            for number, (payload, detached) in enumerate(planned)
        ]
        if joins:
            with contextlib.suppress(*[ChildFailed] * (len(children) > 1)):
                await run.gather(*(child.result() for child in children))

    async def _chat(self, run, pay):
        with contextlib.suppress(TimeoutError):
            message, _ = await run.receive("chat", timeout=1.5)

            async def answer(permit):
                await pay(permit)
                self._demand(not self._answered[message], "messages", "%s was answered twice", message)
                self._answered[message] += 1

            await run.effect("pay", answer)
            script, serial, turns = run.payload
            if turns.count("+") < _TURNS:
                await run.continue_as_new([script, serial, turns + "+"])

    async def _emit(self, run, pay):
        async def think():
            await run.emit("thinking")

        await run.emit("starting")
        await run.step("think", think)
        await run.sleep("nap", 0.3)

    async def _throttle(self, run, pay):
        await run.throttle("turn", key="model", limit=(1, 0.7))
        await run.effect("pay", pay)

    async def _clean_up(self, run):
        self._demand(run.payload["state"] in ("FAILED", "EXPIRED"), "P4", "%s cleans up after no failure", run.id)


async def claim_a_child(story):
    """A client replaces a child's schedule, or asks to share its task."""
    random = story.random
    children = [id for id, run in story.witness.stored_runs.items() if run.record.run.parent_id]
    if not children:
        return
    id = random.choice(children)
    options = random.choice(({"id": id, "replace": True, "key": "k"}, {"id": id, "replace": True}, {"task_id": id}))
    await story.create("schedule", 0, options | {"retry": _RETRY}, ["effect", next(story.serials), ""])


async def send_messages(story):
    chats = [id for id, run in story.witness.stored_runs.items() if "chat" in run.definition.payload_json]
    id = story.random.choice(chats or [story.any_run_id()])
    for _ in range(story.random.randint(1, 3)):
        serial = next(story.serials)
        message = [serial, "m" * story.random.choice((0, 0, 3000))]
        story.say("director", "sends message %d to %s", serial, id)
        for _ in range(story.random.randint(1, 2)):
            await story.client.send(id, "chat", message, id=str(serial))
