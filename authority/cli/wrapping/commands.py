"""`clockfence guard` and `clockfence lease`: each claims something, and runs a child while it holds that."""

import asyncio
import logging
import shlex
from argparse import Namespace
from collections.abc import Awaitable, Callable
from functools import partial

from authority.cli import parsing
from authority.cli.notices import tell
from authority.cli.wrapping.child import Child, Tenure
from worker_sdk import Client, ClockfenceError, Duplicate, InDoubt, InvalidRequest, NotPerformed, Permit, Run
from worker_sdk._guard.attempt import GuardedAttempt
from worker_sdk.options import GuardOptions
from worker_sdk.values import seconds

_TEMPFAIL = 75  # EX_TEMPFAIL, of sysexits.h.
_EFFECT = "command"


def run(wrapper: str, given: Namespace) -> int:
    """Returns the exit status."""
    logging.getLogger("clockfence").addHandler(logging.NullHandler())  # Standard error belongs to the command.
    timeout_s = seconds(given.connect_timeout, "--connect-timeout")
    client = Client(given.address, namespace=given.namespace, timeout=timeout_s)
    child = Child(given.command)
    work = partial(_guard if wrapper == "guard" else _lease, client, child, given)
    return asyncio.run(_exit_status(client, child, work))


async def _exit_status(client: Client, child: Child, work: Callable[[], Awaitable[None]]) -> int:
    try:
        async with child, client:
            await work()
    except asyncio.CancelledError:
        if child.interruption is None:
            raise
    except InvalidRequest:
        raise
    except (ClockfenceError, NotPerformed, TimeoutError) as refusal:
        tell(f"not run: {str(refusal) or 'no answer came in time'}")
        return child.interruption or _TEMPFAIL
    return child.interruption or child.status or 0


async def _lease(client: Client, child: Child, given: Namespace) -> None:
    ttl_s = seconds(given.ttl, "--ttl")
    lease = client.lease(given.name, ttl_s, wait=None if given.wait is None else seconds(given.wait, "--wait"))
    try:
        await lease.acquire()
    except TimeoutError:
        if held := (await client.status()).held:
            raise TimeoutError(f"dispatch is held, and no lease is granted: {held}") from None
        raise
    try:
        await child.run({"CLOCKFENCE_FENCING_TOKEN": str(lease.token)}, Tenure(ttl_s, lambda: lease._until))
    finally:
        await lease.release(check=False)
    if child.was_stopped:
        tell(child.ending)


async def _guard(client: Client, child: Child, given: Namespace) -> None:
    try:
        async with client.guard(given.name, **_guard_options(given)) as run:
            assert isinstance(run._attempt, GuardedAttempt)
            run._attempt.declare_one_command()
            await run.effect(_EFFECT, partial(_perform, run, child, given), idempotent=given.idempotent)
        if child.status is None:
            raise Duplicate(f"an earlier trigger has run the command of {run.id!r}")
    except Duplicate as duplicate:
        if not given.quiet:
            tell(f"not run: {duplicate}")
    except (ClockfenceError, NotPerformed) as error:
        if child.status is None:
            raise
        tell(_aftermath(run, child, error, given.idempotent))


def _guard_options(given: Namespace) -> GuardOptions:
    if given.cron is not None and given.due is not None:
        raise InvalidRequest("give either --cron or --due, not both")
    return GuardOptions(
        cron=given.cron,
        zone=given.zone,
        due=parsing.moment(given.due, "--due", given.zone),
        expires_in=None if given.expires_in is None else seconds(given.expires_in, "--expires-in"),
        key=given.key,
        labels=parsing.labels(given.label),
        wait=seconds(given.wait, "--wait"),
        ttl=seconds(given.ttl, "--ttl"),
        version="shell",  # The code is ours, and always makes the same one call.
    )


async def _perform(run: Run, child: Child, given: Namespace, permit: Permit) -> None:
    attempt = run._attempt
    variables = {
        "CLOCKFENCE_FENCING_TOKEN": str(permit.token),
        "CLOCKFENCE_RUN_ID": permit.run_id,
        "CLOCKFENCE_IDEMPOTENCY_KEY": permit.idempotency_key,
    }
    tenure = Tenure(attempt.ttl_us / 1e6, lambda: attempt.lease_until, start_by=attempt.fresh_until)
    if await child.run(variables, tenure) != 0:
        # Nobody knows how far the command got. Only one that may be repeated can count as not done.
        raise (NotPerformed if given.idempotent else ChildProcessError)(child.ending)


def _aftermath(run: Run, child: Child, error: Exception, is_idempotent: bool) -> str:
    namespace = run.client.calls.connection.namespace
    where = "" if namespace == "default" else f" --namespace {namespace}"
    explain = f"Run: clockfence run explain{where} {shlex.quote(run.id)}"
    if child.status == 0:
        return f"the command succeeded, but that may not be on record: {error}. {explain}"
    if is_idempotent:
        return f"{child.ending}. The next trigger of this run may try again"
    state = "is in doubt" if isinstance(error, InDoubt) else "will not be repeated"
    return f"{child.ending}, and may have done part of its work. The run {state}. {explain}"
