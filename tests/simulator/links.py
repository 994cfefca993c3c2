"""The network and the store, as unreliable as they may be: late, out of order, lost, doubled, or of unknown outcome."""

import asyncio
import contextlib

from authority.api.stream import serve_worker
from authority.node.elector import NotLeader
from authority.store.contract import StoreError
from worker_sdk._connection import Connection
from worker_sdk.errors import ClockfenceError, Unavailable

_GIVE_UP_S = 1.5  # As gRPC's keepalive would.


def finished(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("it waited")


class Network:
    def __init__(self, universe):
        self.universe = universe
        self.nodes = []
        self.loss = self.slow = 0.0  # The chances of each.
        self.cut = set()  # Of processes.

    def happens(self, chance):
        return chance and self.universe.random.random() < chance

    def delay_us(self):
        return self.universe.random.randrange(1_500_000 if self.happens(self.slow) else 3000)

    def send(self, source, target, callback, *args):
        if source not in self.cut and target not in self.cut and not self.happens(self.loss):
            target.after(self.delay_us(), callback, *args)


class SimulatedConnection(Connection):
    def __init__(self, network, process):
        super().__init__("simulated", "default", "none", tls=False)
        self._network, self._process = network, process

    def now(self):
        return self._process.time()

    def wall_us(self):
        return self._process.read().wall

    @property
    def _node(self):
        return self._network.nodes[self._turn % len(self._network.nodes)]

    async def back_off(self, failures):
        await asyncio.sleep(min(0.3, 0.03 * failures))

    async def call(self, method, request, response):
        network, data, failures = self._network, request.SerializeToString(), 0
        while True:
            node, turn, answer = self._node, self._turn, self._process.create_future()

            async def serve(node=node, answer=answer):
                try:
                    outcome = (await node.answer(method, type(request).FromString(data))).SerializeToString()
                except StoreError as error:
                    outcome = Unavailable(str(error))
                except ClockfenceError as error:
                    outcome = error
                network.send(node.process, self._process, lambda: answer.done() or answer.set_result(outcome))

            for _ in range(2 if network.happens(network.loss) else 1):
                network.send(self._process, node.process, lambda node=node, serve=serve: node.spawn(serve()))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_GIVE_UP_S):
                    if isinstance(outcome := await answer, bytes):
                        return response.FromString(outcome)
                    if not isinstance(outcome, Unavailable):
                        raise outcome
            self._turn, failures = max(self._turn, turn + 1), failures + 1
            await self.back_off(failures)

    def stream(self):
        stream = _Stream(self._network, self._process, self._node)
        self._turn += 1
        return stream


class _Pipe:
    """One direction of a stream: in order, up to a break."""

    def __init__(self, network, source, target):
        self._network, self._ends = network, (source, target)
        self._free_at_us = 0
        self._queue = asyncio.Queue()
        self._broken = False

    def put(self, item):
        network, now_us = self._network, self._network.universe.true_us
        if self._broken:
            return
        self._free_at_us = max(self._free_at_us, now_us + network.delay_us())
        if not network.cut.isdisjoint(self._ends) or network.happens(network.loss / 4):
            self._broken, item = True, Unavailable("the stream broke")
            self._free_at_us += network.universe.random.randrange(int(_GIVE_UP_S * 1e6))
        self._ends[1].after(self._free_at_us - now_us, self._queue.put_nowait, item)

    async def __aiter__(self):
        while not isinstance(item := await self._queue.get(), Exception):
            yield item
        raise item


class _Stream:
    def __init__(self, network, process, node):
        self._up, self._down = _Pipe(network, process, node.process), _Pipe(network, node.process, process)
        self._node, self._process = node, process
        node.process.after(0, lambda: node.spawn(self._serve()))

    async def _serve(self):
        async def send(frame):
            self._down.put(type(frame).FromString(frame.SerializeToString()))

        try:
            await serve_worker(await self._node.elector.lead(), aiter(self._up), send)
        except (ClockfenceError, StoreError) as error:
            self._down.put(error if isinstance(error, ClockfenceError) else NotLeader(str(error)))

    async def send(self, frame):
        if self._node.process.backlog is not None:
            self._process.call_later(_GIVE_UP_S, self._check_peer)
        self._up.put(type(frame).FromString(frame.SerializeToString()))

    def _check_peer(self):
        if self._node.process.backlog is not None:
            self._down.put(Unavailable("the authority does not answer pings"))

    def __aiter__(self):
        return aiter(self._down)

    def close(self):
        self._up.put(Unavailable("the worker has gone"))


class SimulatedStore:
    """One node's way to the store."""

    name = "simulated"

    def __init__(self, network, process, disk, records, witness):
        self._network, self._process, self._disk, self._records, self._witness = (
            network,
            process,
            disk,
            records,
            witness,
        )

    @property
    def limits(self):
        return self._records.limits

    async def _ask(self, work):
        network, answer = self._network, self._process.create_future()

        def serve():
            result = work()
            network.send(self._disk, self._process, lambda: answer.done() or answer.set_result(result))

        network.send(self._process, self._disk, serve)
        try:
            async with asyncio.timeout(0.6):  # The request may still land, and even after its successors.
                return await answer
        except TimeoutError:
            raise StoreError("no answer") from None

    async def heads(self):
        return await self._ask(lambda: finished(self._records.heads()))

    async def head(self, namespace):
        return await self._ask(lambda: finished(self._records.head(namespace)))

    async def get(self, namespace, keys):
        return await self._ask(lambda: finished(self._records.get(namespace, keys)))

    async def scan(self, *where):
        return await self._ask(lambda: finished(self._records.scan(*where)))

    async def commit(self, namespace, compared, head, writes):
        blind = self._witness.deciding(self._process, head)

        def land():
            before = finished(self._records.head(namespace))
            after = finished(self._records.commit(namespace, compared, head, writes))
            if after != before:
                self._witness.landed(self._process, writes, blind)
            return after

        return await self._ask(land)
