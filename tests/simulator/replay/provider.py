"""What the programs call: a model, unreliable lookups, and a provider that heeds a key only if it was declared."""

import asyncio
import itertools

from worker_sdk import NotPerformed


class Declined(NotPerformed):
    pass


class LookupFailed(Exception):
    pass


class Provider:
    def __init__(self, story):
        self._story = story
        self._random = story.random
        self._serials = itertools.count(1)
        self.receipts = {}  # By idempotency key.

    def _fails(self, node):
        return self._random.random() < (0.5 if node.often_fails else 0.12 * self._story.stormy)

    async def _take_time(self):
        await asyncio.sleep(self._random.choice((0, 0, 0.02, 0.3)))

    async def think(self, run_id, name, facts):
        self._story.oracle.called(run_id, name, facts)
        await self._take_time()
        return {"pick": self._random.randrange(2), "serial": next(self._serials)}

    async def look_up(self, run, name, node, facts):
        """The result is a tuple, which comes back from JSON as a list. It is emitted first, as a model's would be."""
        self._story.oracle.called(run.id, name, facts)
        result = name, next(self._serials)
        await run.emit(result)
        await self._take_time()
        if self._fails(node):
            raise LookupFailed(name, next(self._serials))
        return result

    async def perform(self, permit, name, node, facts):
        story = self._story
        key = permit.idempotency_key
        story.oracle.called(permit.run_id, name, facts)
        is_repeat = node.declares in ("idempotent", "both") and key in self.receipts
        fate = self._random.choice(["answered"] * 12 + ["request lost", "answer lost"]) if story.stormy else "answered"
        if not is_repeat and self._fails(node):
            fate = "declined"
        story.say("provider", "%s of %s: %s", name, permit.run_id, fate)
        if not is_repeat and fate in ("answered", "answer lost"):
            story.oracle.performed(permit.run_id, name, facts)
            self.receipts[key] = f"receipt {next(self._serials)}"
        await self._take_time()
        if fate == "declined":
            raise Declined(name, next(self._serials))
        if fate != "answered":
            raise ConnectionError(fate)
        return self.receipts[key]

    async def reconcile(self, permit, name):
        if permit.idempotency_key not in self.receipts:
            raise Declined(name, next(self._serials), retry_after=self._random.choice((None, 0.05)))
        return self.receipts[permit.idempotency_key]
