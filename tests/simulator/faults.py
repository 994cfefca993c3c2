"""What can go wrong in a story. Each lasts as long as its block."""

import contextlib

from tests.simulator.cast import Authority


@contextlib.contextmanager
def pause(story, random):
    (process := story.anyone()).pause()
    yield f"{process.name} is paused"
    process.resume()


@contextlib.contextmanager
def partition(story, random):
    story.network.cut.add(process := story.disk if random.random() < 0.15 else story.anyone())
    yield f"{process.name} is cut off"
    story.network.cut.discard(process)


@contextlib.contextmanager
def authority_crash(story, random):
    nodes = story.network.nodes
    (node := nodes[place := random.randrange(len(nodes))]).process.kill()
    yield f"{node.process.name} is killed"
    if nodes[place] is node:
        nodes[place] = Authority(story, place)


@contextlib.contextmanager
def worker_crash(story, random):
    worker = random.choice(story.workers)
    if drains := random.random() < 0.4:
        worker.dismissed.set()
    else:
        worker.process.kill()
    yield f"{worker.process.name} {'drains' if drains else 'is killed'}"
    if worker in story.workers:
        story.workers[story.workers.index(worker)] = story.start_worker()


@contextlib.contextmanager
def clock_step(story, random):
    process = random.choice(story.network.nodes).process
    process.wall_offset_us = random.choice((-1, 1)) * random.choice((600_000, 5 * 10**6, 3600 * 10**6, 10**14))
    story.stepped_at_us.setdefault(process, story.universe.true_us)
    yield f"{process.name}'s wall clock is {process.wall_offset_us / 1e6:+} s off"
    process.wall_offset_us = 0
    story.stepped_at_us.pop(process, None)


@contextlib.contextmanager
def bad_sources(story, random):
    lie_us = random.choice((-(10**10), -200_000, 200_000, 10**13))
    story.lies_us = random.choice(([lie_us, 0, 0], [lie_us, None, 0], [None, None, None]))
    yield f"the sources are off by {story.lies_us} us"
    story.lies_us = [0, 0, 0]


@contextlib.contextmanager
def bad_network(story, random):
    story.network.loss, story.network.slow = random.choice(((0.15, 0), (0, 0.25), (0.08, 0.1)))
    yield "messages and commits are lost, doubled or late"
    story.network.loss = story.network.slow = 0


FAULTS = (pause, pause, partition, authority_crash, worker_crash, clock_step, bad_sources, bad_network, bad_network)
