"""Runs any Worker so that each start and each effect is entered into the provider's ledger.

Usage: python -m chaos.observer MODULE:NAME
"""

import asyncio
import functools
import inspect
import logging
import os
import sys
from collections.abc import Callable
from typing import Any

from chaos.clock import elapsed_s
from chaos.provider import note
from worker_sdk import NotPerformed, Permit, Run, SyncRun, Worker
from worker_sdk.fences import Fenced
from worker_sdk.loading import load_worker

Handler = Callable[..., Any]


def observed(handler: Handler) -> Handler:
    @functools.wraps(handler)
    def blocking(run: SyncRun, *payload: Any) -> Any:
        note("started", run)
        _watch_effects(run)
        try:
            return handler(run, *payload)
        finally:
            note("ended", run)

    @functools.wraps(handler)
    async def on_loop(run: Run, *payload: Any) -> Any:
        _watch_effects(run)
        try:
            await asyncio.shield(asyncio.to_thread(note, "started", run, since_s=elapsed_s()))
            return await handler(run, *payload)
        finally:
            asyncio.get_running_loop().run_in_executor(None, note, "ended", run)

    wrapper: Any = on_loop if inspect.iscoroutinefunction(handler) else blocking
    wrapper.__signature__ = inspect.signature(handler, follow_wrapped=False)  # It takes a payload if the handler does.
    observing: Handler = wrapper
    return observing


def _watch_effects(run: Run | SyncRun) -> None:
    effect = run.effect

    def watched(name: str, fn: Handler, **options: Any) -> Any:
        async def declining(fn: Handler, permit: Permit) -> Any:
            try:
                result = fn(permit) if inspect.iscoroutinefunction(fn) else await asyncio.to_thread(fn, permit)
                return await result if inspect.isawaitable(result) else result
            except NotPerformed:
                await asyncio.to_thread(note, "declined", run, name)
                raise

        @functools.wraps(fn, assigned=())  # The effect's result keeps the type that `fn` is annotated with.
        async def act(permit: Permit) -> Any:
            key = permit.idempotency_key if options.get("idempotent") else ""
            await asyncio.to_thread(note, "acting", run, name, key, elapsed_s())
            try:
                result = await declining(fn, permit)
            except NotPerformed:
                raise
            except Exception:
                await asyncio.to_thread(note, "call", run, name, key)  # For all that anyone knows, it happened.
                raise
            if not await asyncio.to_thread(note, "call", run, name, key):
                raise Fenced("the provider has seen a higher token")
            return result

        if reconcile := options.get("reconcile"):

            async def ask(permit: Permit) -> Any:
                return await declining(reconcile, permit)

            options["reconcile"] = ask
        return effect(name, act, **options)

    run.effect = watched  # type: ignore[method-assign]


def main(target: str) -> None:
    worker = load_worker(target)
    worker.handlers = {action: observed(handler) for action, handler in worker.handlers.items()}
    worker.name, worker.lease_ttl = os.environ["CHAOS_WORKER"], float(os.environ["CHAOS_LEASE_TTL"])
    # Whatever authority it was written for, it must meet only the harness's own.
    worker.connection = Worker(tls=False, token="chaos").connection
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    asyncio.run(worker.run())


if __name__ == "__main__":
    main(sys.argv[1])
