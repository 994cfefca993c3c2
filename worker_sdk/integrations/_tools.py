"""The ways to declare a tool, and the durable call that each of them stands for."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from worker_sdk._effect import Permit
from worker_sdk.errors import InvalidRequest
from worker_sdk.integrations._handler import handler_run
from worker_sdk.options import Retry
from worker_sdk.values import Duration


@dataclass(frozen=True, kw_only=True)
class Effect:
    """A tool that must not act twice. This is the default, and the options are those of `run.effect`."""

    idempotent: bool | Duration = False
    reconcile: Callable[[Permit, dict[str, Any]], Any] | None = None
    """Gets the permit and the model's arguments. It returns the tool's result, or raises `NotPerformed`."""


@dataclass(frozen=True, kw_only=True)
class ReadOnly:
    """A tool that is harmless to repeat. Each call is a step, and the options are those of `run.step`."""

    retry: Retry | None = None
    timeout: Duration | None = None


@dataclass(frozen=True)
class InHandler:
    """A tool that makes durable calls of its own. Like the handler, it runs again on every replay."""


Declaration: TypeAlias = Effect | ReadOnly | InHandler


def checked(tools: Mapping[str, Declaration] | None) -> dict[str, Declaration]:
    for name, declaration in (tools or {}).items():
        if not isinstance(name, str) or not isinstance(declaration, Declaration):
            wanted = "a tool's name to Effect(), ReadOnly() or InHandler()"
            raise InvalidRequest(f"tools= maps {wanted}, not {name!r:.80} to {declaration!r:.80}")
    return dict(tools or {})


async def call_tool(
    name: str, declaration: Effect | ReadOnly, arguments: dict[str, Any], call: Callable[[], Awaitable[Any]]
) -> Any:
    """`call` is a coroutine function that returns JSON. `arguments` are as the model sent them."""
    run = handler_run()
    if isinstance(declaration, ReadOnly):
        return await run.step(name, call, retry=declaration.retry, timeout=declaration.timeout)

    async def perform(permit: Permit) -> Any:
        return await call()

    reconcile = None if declaration.reconcile is None else _with_arguments(declaration.reconcile, arguments)
    return await run.effect(name, perform, input=arguments, idempotent=declaration.idempotent, reconcile=reconcile)


def _with_arguments(reconcile: Callable[..., Any], arguments: dict[str, Any]) -> Callable[[Permit], Any]:
    """The SDK calls this on a thread, and awaits what it returns if that is a coroutine."""
    return lambda permit: reconcile(permit, arguments)
