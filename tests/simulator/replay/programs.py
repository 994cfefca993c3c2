"""Handler programs as trees, and the generator that grows one from a seed. A block is a list of nodes."""

import itertools
from dataclasses import dataclass


@dataclass(frozen=True)
class Step:
    name: str
    often_fails: bool = False


@dataclass(frozen=True)
class Effect:
    name: str
    declares: str  # "nothing", "idempotent", "reconcile" or "both".
    edit: str  # What a deploy does to it: "nothing", "rename", "declared rename" or "patch".
    often_fails: bool = False


@dataclass(frozen=True)
class Sleep:
    name: str
    seconds: float


@dataclass(frozen=True)
class Wait:
    name: str
    timeout: float | None


@dataclass(frozen=True)
class Receive:
    """Its name is its topic, so in a loop it takes one topic's messages in turn."""

    name: str
    timeout: float | None


@dataclass(frozen=True)
class Throttle:
    name: str


@dataclass(frozen=True)
class Family:
    """Children are spawned, and then awaited in one of the styles. Each pays, unless it is to fail."""

    name: str
    style: str
    failing: list


@dataclass(frozen=True)
class Pause:
    """Work that is not recorded, and that takes a different time on each pass."""


@dataclass(frozen=True)
class Choice:
    """A model picks one of the blocks. It answers anew each time that it is really called."""

    name: str
    blocks: list


@dataclass(frozen=True)
class Loop:
    times: int
    block: list


@dataclass(frozen=True)
class Try:
    name: str
    block: list
    fallback: Effect


@dataclass(frozen=True)
class Timeout:
    name: str
    style: str
    seconds: float
    call: object
    fallback: Effect


@dataclass(frozen=True)
class Budget:
    """One timeout around several calls, which may have timeouts of their own."""

    name: str
    concurrently: bool
    seconds: float
    block: list
    fallback: Effect


@dataclass(frozen=True)
class FanOut:
    name: str
    style: str
    one_at_a_time: bool
    blocks: list


@dataclass(frozen=True)
class Race:
    """`sequels` has one effect for each call, which follows if that call wins."""

    name: str
    style: str
    calls: list
    sequels: list


@dataclass(frozen=True)
class Agent:
    """A model calls a tool until that works, and is shown every error."""

    name: str
    tool: Effect


@dataclass(frozen=True)
class Approval:
    """One branch waits for an event that comes only after another branch has asked for it."""

    name: str
    detached: bool
    request: Effect


@dataclass(frozen=True)
class Unstorable:
    """An effect returns what cannot be stored. With a fallback, the handler tests that result."""

    effect: Effect
    fallback: Effect | None


FAN_OUT_STYLES = ("gather", "gather, then raise", "task group", "as completed", "run.gather")
RACE_STYLES = ("wait, then cancel", "wait, then finish", "select")
TIMEOUT_STYLES = ("wait_for", "timeout", "wait", "shield", "queue")
JOIN_STYLES = ("run.gather", "gather", "in turn", "select")
_TIMEOUTS_S = (0.004, 0.15, 0.6)


class Generator:
    def __init__(self, random):
        self._random = random
        self._numbers = itertools.count(1)

    def program(self):
        """Each ends with a sleep, so that it is replayed even if nothing goes wrong."""
        return [*self._block(depth=2), self._effect(), self._sleep(), *self._block(depth=0)]

    def _name(self, kind):
        return f"{kind}{next(self._numbers)}"

    def _block(self, depth):
        makers = [self._step, self._effect, self._effect, self._sleep, self._wait, Pause]
        makers += [self._random.choice((self._throttle, self._family))]
        if depth:
            makers += [self._timeout, self._race, self._agent, self._approval, self._unstorable, self._fallback]
            makers += [lambda make=make: make(depth - 1) for make in (self._choice, self._loop, self._try)]
            makers += [lambda: self._fan_out(depth - 1)] * 3 + [self._race, self._timeout, self._budget]
        return [self._random.choice(makers)() for _ in range(self._random.randint(1, 2))]

    def _step(self, often_fails=False):
        return Step(self._name("step"), often_fails)

    def _effect(self, often_fails=False):
        declares = self._random.choice(("nothing", "nothing", "idempotent", "reconcile", "both"))
        edit = self._random.choice(("nothing",) * 5 + ("rename", "declared rename", "patch"))
        return Effect(self._name("effect"), declares, edit, often_fails)

    def _sleep(self):
        return Sleep(self._name("sleep"), self._random.choice((0, 0.1, 0.5)))

    def _wait(self):
        kind, name = self._random.choice(((Wait, "event"), (Receive, "topic")))
        return kind(self._name(name), self._random.choice((None, 0.3)))

    def _throttle(self):
        return Throttle(self._name("throttle"))

    def _family(self):
        failing = [self._random.random() < 0.2 for _ in range(self._random.randint(1, 3))]
        return Family(self._name("family"), self._random.choice(JOIN_STYLES), failing)

    def _choice(self, depth):
        return Choice(self._name("model"), [self._block(depth), self._block(depth)])

    def _loop(self, depth):
        return Loop(2, self._block(depth))

    def _fallback(self):
        call = self._random.choice((self._step, self._effect))(often_fails=True)
        return Try(self._name("try"), [call], self._effect())

    def _try(self, depth):
        return Try(self._name("try"), self._block(depth), self._effect())

    def _timeout(self):
        call = self._random.choice((self._step, self._effect, self._effect, self._sleep, self._wait))()
        style = self._random.choice(TIMEOUT_STYLES)
        return Timeout(self._name("timeout"), style, self._random.choice(_TIMEOUTS_S), call, self._effect())

    def _budget(self):
        random = self._random
        block = [random.choice((self._step, self._effect, self._sleep, self._timeout))() for _ in range(2)]
        return Budget(self._name("budget"), random.random() < 0.5, random.choice(_TIMEOUTS_S), block, self._effect())

    def _fan_out(self, depth):
        blocks = [self._block(depth) for _ in range(self._random.randint(2, 3))]
        return FanOut(self._name("fan"), self._random.choice(FAN_OUT_STYLES), self._random.random() < 0.25, blocks)

    def _race(self):
        first = self._random.choice((self._step, self._effect, self._wait, self._wait))
        calls = [first(), self._random.choice((self._step, self._sleep, self._sleep, self._wait))()]
        self._random.shuffle(calls)
        may_select = set(map(type, calls)) != {Effect, Receive}
        style = self._random.choice([style for style in RACE_STYLES if may_select or style != "select"])
        return Race(self._name("race"), style, calls, [self._effect(), self._effect()])

    def _agent(self):
        return Agent(self._name("agent"), self._effect(often_fails=True))

    def _approval(self):
        return Approval(self._name("approval"), self._random.random() < 0.5, self._effect())

    def _unstorable(self):
        return Unstorable(self._effect(), self._random.choice((None, self._effect())))
