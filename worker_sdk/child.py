"""What `run.spawn` returns."""

from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, TypeVar, overload

from worker_sdk import _typed, codes
from worker_sdk._typed import Codec
from worker_sdk.errors import ChildFailed
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work

if TYPE_CHECKING:
    from worker_sdk.run import Run

T = TypeVar("T")


class Child:
    def __init__(self, parent: "Run", name: str, id: str, codec: Codec) -> None:
        self.name = name
        self.id = id
        """Its run's id."""
        self._parent = parent
        self._codec = codec

    def __repr__(self) -> str:
        return f"Child(name={self.name!r}, id={self.id!r})"

    @overload
    async def result(self, *, returns: type[T]) -> T: ...
    @overload
    async def result(self, *, returns: object = None) -> Any: ...
    async def result(self, *, returns: object = None) -> Any:
        """Free the worker's slot until the child has ended. Raises `ChildFailed` unless it succeeded."""
        codec = self._codec if returns is None else _typed.of_type(returns)
        parent = self._parent
        wanted = work.BeginWait(kind=types.STEP_KIND_CHILD, child_id=self.id)
        step = await parent._wait(parent._numbered(wanted.kind, self.name), wanted, self._raise_if_failed)
        return parent._decode(codec, "the result of the child", step)

    def _raise_if_failed(self, step: types.Step) -> None:
        if step.state == types.STEP_STATE_NOT_PERFORMED and not step.HasField("pinned"):
            state = codes.RUN_STATES.member(step.child_state)
            failed = ChildFailed(f"the child {self.name!r} ended {state}: {step.error}")
            failed.child_id = self.id
            failed.state = state
            failed.error = step.error
            raise failed


class SyncChild:
    """`Child` as a plain handler gets it."""

    def __init__(self, child: Child, block: Callable[[Coroutine[Any, Any, Any]], Any]) -> None:
        self.name = child.name
        self.id = child.id
        self._inner = child
        self._block = block

    def __repr__(self) -> str:
        return repr(self._inner)

    @overload
    def result(self, *, returns: type[T]) -> T: ...
    @overload
    def result(self, *, returns: object = None) -> Any: ...
    def result(self, *, returns: object = None) -> Any:
        return self._block(self._inner.result(returns=returns))
