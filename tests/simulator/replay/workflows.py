"""What surrounds a generated program: its children, the sender of its messages, and the reader of its stream."""

import asyncio
import contextlib
from collections import Counter, defaultdict

from worker_sdk import Conflict, DoNotRetry


async def be_a_child(story, run):
    name = run.payload["child"]

    async def pay(permit):
        if permit.idempotency_key not in story.provider.receipts:
            story.oracle.performed(run.parent_id, name, ())
            story.provider.receipts[permit.idempotency_key] = name

    await asyncio.sleep(story.random.choice((0, 0.05, 0.4)))
    if run.payload["fails"]:
        raise DoNotRetry
    await run.effect("pay", pay, idempotent=True)
    return name


class Mail:
    """Each message is sent twice under one id. In the end, each must have been received once or still be waiting."""

    def __init__(self, story, run_id):
        self._story = story
        self._run_id = run_id
        self._asked = set()
        self._sent = set()
        self._told = defaultdict(list)  # By the token of a pass.
        self.turns = story.random.choice((0, 0, 2, 4))  # Of the conversation that goes before the program.

    def send_sometime(self, topic, id):
        if id not in self._asked:
            self._asked.add(id)
            self._story.in_background(self._send(topic, id))

    async def _send(self, topic, id):
        for _ in range(2):
            await asyncio.sleep(self._story.random.choice((0, 0.1, 0.6)))
            with contextlib.suppress(Conflict):
                await self._story.operator.send(self._run_id, topic, {"message": id}, id=id)
                self._sent.add(id)

    async def talk(self):
        for turn in range(self.turns):
            await asyncio.sleep(self._story.random.choice((0, 0, 0.3)))
            await self._story.operator.send(self._run_id, "talk", turn, id=f"talk{turn}")

    async def converse(self, run):
        """Before the program, the handler takes turns in a conversation. It continues as new after each."""
        heard = run.payload["heard"]
        self._story.universe.demand(heard == list(range(len(heard))), "messages", "the conversation went %s", heard)
        if len(heard) == self.turns:
            return
        for number in range(1000):
            which, turn = await run.select(f"s{number}", talk=run.receive("talk"), idle=run.sleep(f"idle{number}", 0.2))
            if which == "talk":
                await run.continue_as_new({"heard": [*heard, turn]})

    def note_told(self, run, answer):
        if isinstance(answer, dict) and "message" in answer:
            self._told[run.token].append(answer["message"])

    def check(self, record):
        demand = self._story.universe.demand
        told = self._told[record.run.claims[-1].token]
        waiting = sum(len(topic.waiting) for topic in record.mailbox.topics)
        demand(len(told) == len(set(told)), "messages", "one was received twice: %s", told)
        demand(len(told) + waiting == record.mailbox.sent - self.turns, "messages", "one was lost: only %s came", told)
        demand(len(self._sent) <= record.mailbox.sent - self.turns <= len(self._asked), "messages", "one came twice")


class Reader:
    """Follows the stream through the faults, and then reads it again from the start."""

    def __init__(self, story, run_id):
        self._story = story
        self._run_id = run_id
        self._emitted = defaultdict(set)  # By the token of a pass.
        self._followed = None

    async def emit(self, run, name):
        await run.emit(name)
        self._emitted[run.token].add(name)

    async def follow(self):
        self._followed = [item async for item in self._story.operator.stream(self._run_id)]

    async def check(self, record):
        demand, client = self._story.universe.demand, self._story.operator
        items = [item async for item in client.stream(self._run_id)]
        seen = [(item.offset, item.value) for item in self._followed]
        demand(seen == [(item.offset, item.value) for item in items], "stream", "its follower saw %s", seen)
        demand([item.offset for item in items] == list(range(1, len(items) + 1)), "stream", "it has a gap")
        own = Counter(item.value for item in items if item.step is None)
        demand(max(own.values(), default=1) == 1, "stream", "%s was emitted twice", own.most_common(1))
        missing = self._emitted[record.run.claims[-1].token] - own.keys()
        demand(not missing, "stream", "%s was emitted, and is not there", missing)
        standing = sorted(item.value for item in items if item.step and not item.superseded)
        steps = await client.get_steps(self._run_id)
        results = sorted(step.result for step in steps if step.kind == "step" and isinstance(step.result, list))
        demand(standing == results, "stream", "the steps gave %s, and their items are %s", results, standing)
