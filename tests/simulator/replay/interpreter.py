"""Runs a program as a handler, with the asyncio and the SDK calls that a user would write."""

import asyncio
import contextlib
from functools import partial

from tests.simulator.replay import programs
from tests.simulator.replay.oracle import DOUBT
from tests.simulator.replay.provider import Declined, LookupFailed
from worker_sdk import ChildFailed, ClockfenceError

FIRST, EDITED, MENDED = range(3)
"""The revisions of a program. The last one declares the renames that the second one left undeclared."""

_AGENT_TURNS = 3


class Branch:
    """One line of control in one pass of a handler. `facts` is all that it has been told."""

    def __init__(self, story, run, revision, facts=(), suffix=""):
        self._story = story
        self._run = run
        self._revision = revision
        self._suffix = suffix
        self.facts = list(facts)

    def _fork(self, suffix=""):
        return Branch(self._story, self._run, self._revision, self.facts, self._suffix + suffix)

    def _join(self, *branches):
        self.facts = list(dict.fromkeys(fact for branch in (self, *branches) for fact in branch.facts))

    def _name(self, node):
        return node.name + self._suffix

    def _learn(self, question, answer):
        self._story.say(self._run.id, "token %d is told %s = %r", self._run.token, question, answer)
        self._story.oracle.told(self._run.id, question, repr(answer))
        self.facts.append((question, repr(answer)))

    def _learn_failure(self, error):
        self._learn(error.args[0], error)

    def _declare_fallback(self, fallback, call):
        if isinstance(call, programs.Effect):
            self._story.oracle.replaces(self._run.id, self._name(fallback), self._name(call))

    async def block(self, nodes):
        for node in nodes:
            await self.node(node)

    async def node(self, node):
        await getattr(self, f"_{type(node).__name__.lower()}")(node)

    # Single calls.

    def _call(self, node):
        """The bare call to the SDK, as `run.select` takes it."""
        run, provider, name = self._run, self._story.provider, self._name(node)
        match node:
            case programs.Step():
                return run.step(name, partial(provider.look_up, run, name, node, tuple(self.facts)))
            case programs.Receive():
                self._story.mail.send_sometime(node.name, name)
                return run.receive(node.name, node.timeout)
            case programs.Throttle():
                return run.throttle(name, key="model", limit=(1, 0.4))
            case programs.Sleep():
                return run.sleep(name, node.seconds)
            case programs.Wait():
                self._story.send_event_sometime(run.id, name)
                return run.wait_for_event(name, node.timeout)
        return self._effect_call(node)

    def _effect_call(self, node, patched=False, unstorable=False):
        provider, name, facts = self._story.provider, self._name(node), tuple(self.facts)

        async def perform(permit):
            receipt = await provider.perform(permit, name, node, facts)
            return object() if unstorable else receipt

        options = {"idempotent": node.declares in ("idempotent", "both")}
        if node.declares in ("reconcile", "both"):
            options["reconcile"] = partial(provider.reconcile, name=name)
        renamed = patched or ("rename" in node.edit and self._revision != FIRST)
        if renamed and not patched and (node.edit == "declared rename" or self._revision == MENDED):
            options["was"] = name
        return self._run.effect(f"new-{name}" if renamed else name, perform, **options)

    async def _answer(self, node, call):
        try:
            answer = await call
        except (Declined, LookupFailed) as error:
            self._story.oracle.told(self._run.id, self._name(node), repr(error))
            raise
        except TimeoutError:
            if not isinstance(node, programs.Wait | programs.Receive):
                raise
            answer = "no event"
        if isinstance(node, programs.Effect):
            self._story.oracle.told_performed(self._run.id, self._name(node))
        self._story.mail.note_told(self._run, answer)
        self._learn(self._name(node), answer)
        await self._story.reader.emit(self._run, self._name(node))

    async def _step(self, node):
        await self._answer(node, self._call(node))

    _sleep = _wait = _receive = _throttle = _step

    async def _effect(self, node):
        patched = node.edit == "patch" and self._revision != FIRST and await self._run.patched(self._name(node))
        await self._answer(node, self._effect_call(node, patched))

    async def _pause(self, node):
        await asyncio.sleep(self._story.random.choice((0, 0.01, 0.2)))

    async def _think(self, name):
        think = partial(self._story.provider.think, self._run.id, name, tuple(self.facts))
        answer = await self._run.step(name, think)
        self._learn(name, answer)
        return answer["pick"]

    # Sequential control.

    async def _choice(self, node):
        await self.block(node.blocks[await self._think(self._name(node))])

    async def _loop(self, node):
        for number in range(node.times):
            iteration = self._fork(f".{number}")
            await iteration.block(node.block)
            self._join(iteration)

    async def _try(self, node):
        if len(node.block) == 1:
            self._declare_fallback(node.fallback, node.block[0])
        errors = []
        try:
            await self.block(node.block)
        except* (Declined, LookupFailed) as group:
            errors = _leaves(group)
        self._learn(self._name(node), [repr(error) for error in errors])
        for error in errors:
            self._learn_failure(error)
        if errors:
            await self.node(node.fallback)

    async def _agent(self, node):
        for turn in range(_AGENT_TURNS):
            for earlier in range(turn):
                tools = (f"{self._name(node.tool)}.{number}" for number in (turn, earlier))
                self._story.oracle.replaces(self._run.id, *tools)
            await self._think(f"{self._name(node)}.{turn}")
            tool = self._fork(f".{turn}")
            try:
                await tool.node(node.tool)
            except Declined as error:
                self._learn_failure(error)
            except ClockfenceError:
                self.facts.append(DOUBT)
            else:
                self._join(tool)
                return

    async def _unstorable(self, node):
        result = await self._effect_call(node.effect, unstorable=True)
        if node.fallback:
            self._declare_fallback(node.fallback, node.effect)
            if not result:
                await self.node(node.fallback)

    # Concurrent control.

    async def _timeout(self, node):
        self._declare_fallback(node.fallback, node.call)
        inner = self._fork()
        in_time = True
        try:
            if node.style == "wait_for":
                await asyncio.wait_for(inner._answer(node.call, inner._call(node.call)), node.seconds)
            elif node.style == "timeout":
                async with asyncio.timeout(node.seconds):
                    await inner._answer(node.call, inner._call(node.call))
            else:
                task = asyncio.create_task(inner._answer(node.call, inner._call(node.call)))
                try:
                    await _watch(task, node.style, node.seconds)
                finally:
                    in_time = not task.cancel()
                if in_time:
                    task.result()
        except TimeoutError:
            in_time = False
        self._learn(self._name(node), in_time)
        if in_time:
            self._join(inner)
        else:
            await self.node(node.fallback)

    async def _budget(self, node):
        branches = [self._fork() for _ in node.block]
        in_time = True
        try:
            if node.concurrently:
                await asyncio.wait_for(asyncio.gather(*map(Branch.node, branches, node.block)), node.seconds)
            else:
                async with asyncio.timeout(node.seconds):
                    await branches[0].block(node.block)
        except TimeoutError:
            in_time = False
        self._learn(self._name(node), in_time)
        if in_time:
            self._join(*branches)
        else:
            await self.node(node.fallback)

    async def _fanout(self, node):
        branches = [self._fork() for _ in node.blocks]
        semaphore = asyncio.Semaphore(1 if node.one_at_a_time else len(branches))

        async def follow(number):
            async with semaphore:
                await branches[number].block(node.blocks[number])
            return number

        calls = [follow(number) for number in range(len(branches))]
        if node.style == "gather":
            await asyncio.gather(*calls)
        elif node.style == "run.gather":
            await self._run.gather(*calls)
        elif node.style == "gather, then raise":
            for outcome in await asyncio.gather(*calls, return_exceptions=True):
                if isinstance(outcome, BaseException):
                    raise outcome
        elif node.style == "task group":
            async with asyncio.TaskGroup() as group:
                for call in calls:
                    group.create_task(call)
        else:
            order = [await next_one for next_one in asyncio.as_completed(list(map(asyncio.create_task, calls)))]
            # The SDK sees only durable calls, so it cannot order branches that end in anything else.
            if not node.one_at_a_time and all(map(_ends_durably, node.blocks)):
                self._learn(self._name(node), order)
        self._join(*branches)

    async def _family(self, node):
        run, name = self._run, self._name(node)
        children = []
        for number, fails in enumerate(node.failing):
            child_name = f"{name}/{number}"
            payload = {"child": child_name, "fails": fails}
            children.append(await run.spawn(child_name, "job", payload, retry=self._story.retry))
            self._learn(child_name, children[-1].id)
        try:
            if node.style == "select":
                outcome = await run.select(name, first=children[0].result(), late=run.sleep(f"{name}/late", 0.2))
            elif node.style == "in turn":
                outcome = [await child.result() for child in children]
            else:
                outcome = await (run if node.style == "run.gather" else asyncio).gather(
                    *(child.result() for child in children)
                )
        except ChildFailed as failed:
            outcome = failed.child_id
        self._learn(name, outcome)

    async def _race(self, node):
        if node.style != "wait, then finish":
            for call, other_sequel in zip(node.calls, reversed(node.sequels), strict=True):
                self._declare_fallback(other_sequel, call)
        self._story.oracle.replaces(self._run.id, *map(self._name, node.sequels))
        winner = await (self._select(node) if node.style == "select" else self._first_completed(node))
        self._learn(self._name(node), winner)
        await self.node(node.sequels[winner])

    async def _select(self, node):
        try:
            label, value = await self._run.select(
                self._name(node), a=self._call(node.calls[0]), b=self._call(node.calls[1])
            )
        except TimeoutError as error:
            names = [call.name if isinstance(call, programs.Receive) else self._name(call) for call in node.calls]
            return next(number for number, name in enumerate(names) if repr(name) in str(error))
        self._story.mail.note_told(self._run, value)
        return "ab".index(label)

    async def _first_completed(self, node):
        branches = [self._fork() for _ in node.calls]
        pairs = zip(branches, node.calls, strict=True)
        tasks = [asyncio.create_task(branch._answer(call, branch._call(call))) for branch, call in pairs]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            winner = tasks.index(self._story.random.choice([task for task in tasks if task in done]))
            tasks[winner].result()
            if node.style == "wait, then finish":
                await tasks[1 - winner]
        finally:
            for task in tasks:
                task.cancel()
        self._join(branches[winner])
        return winner

    async def _approval(self, node):
        asking = self._fork()

        async def ask():
            await asking.node(programs.Pause())
            try:
                await asking.node(node.request)
            except Declined as error:
                asking._learn_failure(error)
            self._story.send_event_sometime(self._run.id, self._name(node))

        if node.detached:
            task = asyncio.create_task(ask())
            await self._run.wait_for_event(self._name(node))
            await task
        else:
            await asyncio.gather(self._run.wait_for_event(self._name(node)), ask())
        self._join(asking)


async def _watch(task, style, seconds):
    """Wait for a task for so long at most, without cancelling it."""
    if style == "wait":
        await asyncio.wait([task], timeout=seconds)
        return
    ended = asyncio.Queue()
    if style != "shield":
        task.add_done_callback(ended.put_nowait)
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(asyncio.shield(task) if style == "shield" else ended.get(), seconds)


def _leaves(error):
    if isinstance(error, BaseExceptionGroup):
        return [leaf for member in error.exceptions for leaf in _leaves(member)]
    return [error]


def _ends_durably(block):
    return isinstance(block[-1], programs.Step | programs.Effect | programs.Sleep | programs.Wait | programs.Receive)
