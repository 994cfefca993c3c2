"""Names for an agent's durable calls that come out the same on every replay.

A name is a path. `support.1/refund.2` is the second call of the tool `refund`, in the handler's first
run of the agent `support`. Each part is numbered within its parent, so agents that run side by side do
not disturb each other's numbers.

Nothing that could differ on a replay goes into a name, such as a prompt or a random id. An effect
whose name changed would be performed again.
"""

import contextlib
from collections import Counter
from collections.abc import Hashable, Iterator
from contextvars import ContextVar
from hashlib import sha256
from weakref import WeakKeyDictionary

from worker_sdk.errors import InvalidRequest
from worker_sdk.integrations._handler import handler_run, is_in_handler
from worker_sdk.run import Run

_PATH_BYTES = 240  # A name may have 256, and `own_name` adds a number.


class Names:
    """One part of the path: a handler, an agent run or a tool call. It lasts for one attempt."""

    def __init__(self, path: str = "", parent: "Names | None" = None) -> None:
        self.path = path
        self.root: Names = self if parent is None else parent.root
        self._parent = parent
        self._counts: Counter[str] = Counter()
        self._uses = 0
        self._tool_calls: dict[Hashable, Names] = {}
        self._strayed_prompts: Counter[str] = Counter()
        """Digests of the prompts that this part's agent runs were given, where the record has another."""
        self._missing_prompts: Counter[str] = Counter()
        """Digests of the prompts that are on record for those same agent runs."""

    def child(self, label: str) -> "Names":
        self._counts[label] += 1
        part = f"{label}.{self._counts[label]}"
        return Names(_fit(f"{self.path}/{part}" if self.path else part), self)

    def tool_call(self, tool: str, call_id: str, arguments: str) -> "Names":
        """The same call always gets the same part.

        Parallel calls reach their tools in no fixed order. So an adapter asks for each call's part as
        soon as the model has answered, which numbers the calls in the order of the recorded answer.
        """
        key = (tool, call_id, arguments)
        if key not in self._tool_calls:
            self._tool_calls[key] = self.child(tool)
        return self._tool_calls[key]

    def own_name(self) -> str:
        """The path, with a number added from its second use: a model may repeat a call, id and all."""
        self._uses += 1
        return self.path if self._uses == 1 else f"{self.path}.{self._uses}"

    async def record_prompt(self, prompt: object) -> None:
        """Fail the attempt if this agent run has started in another's place, and would replay its records.

        A prompt that has merely changed, as by a deploy, is no sign of that.
        """
        assert self._parent is not None
        run, siblings = handler_run(), self._parent
        digest = _digest(repr(prompt))

        async def given() -> str:
            return digest

        def check_order() -> None:
            if siblings._strayed_prompts & siblings._missing_prompts:
                why = f"agent runs started in another order on replay, at {self.path!r}. Put each in `with named(...)`"
                run._replayer.fail(InvalidRequest(why))

        # The prompt counts as strayed until the record agrees, since a new step waits for the replay to end.
        siblings._strayed_prompts[digest] += 1
        check_order()
        if (recorded := await run.step(self.own_name(), given)) == digest:
            siblings._strayed_prompts[digest] -= 1
        else:
            siblings._missing_prompts[recorded] += 1
            check_order()


_roots: WeakKeyDictionary[Run, Names] = WeakKeyDictionary()
_current: ContextVar[Names | None] = ContextVar("clockfence_names", default=None)


def current_names() -> Names:
    """The part that the calling code is inside."""
    root = _roots.setdefault(handler_run(), Names())
    inherited = _current.get()
    # A guard inside a tool inherits the tool's part, but is another run.
    return inherited if inherited is not None and inherited.root is root else root


@contextlib.contextmanager
def inside(names: Names) -> Iterator[None]:
    entered = _current.set(names)
    try:
        yield
    finally:
        _current.reset(entered)


def named(name: str) -> contextlib.AbstractContextManager[None]:
    """Put the block's agent runs under a name of their own, so that it does not matter when they start."""
    return inside(current_names().child(name)) if is_in_handler() else contextlib.nullcontext()


def _fit(path: str) -> str:
    """A model may ask for a tool of any name, and nested agents make a path of any length."""
    if path.isprintable() and len(path.encode()) <= _PATH_BYTES:
        return path
    ending = "".join(char for char in path if char.isascii() and char.isprintable())[-_PATH_BYTES // 2 :]
    return f"{_digest(path)}~{ending}"


def _digest(text: str) -> str:
    return sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]
