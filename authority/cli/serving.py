"""Builds an authority from its settings, and runs it until it is told to stop."""

import asyncio
import contextlib
import secrets
import signal
import socket
from collections.abc import AsyncIterator, Sequence

import structlog

from authority.api.access import Access
from authority.api.server import Server
from authority.api.tls import ServerTls
from authority.cli.settings import Settings
from authority.clock.ntp import NtpSource
from authority.clock.sources import HostSource, KernelSource, Source
from authority.clock.trust import Budget
from authority.clock.units import SECOND_US
from authority.node import collector
from authority.node.clock import Clock
from authority.node.node import Node
from authority.node.resources import Identity, Resources
from authority.ops import logs
from authority.ops.alerts import Alerts
from authority.ops.conditions import Conditions
from authority.ops.delivery import Alertmanager, Slack, Webhook
from authority.ops.http import Site
from authority.store.url import open_store
from worker_sdk.errors import ClockfenceError

log = structlog.get_logger()

_LAST_ALERTS_S = 1.0


async def serve(settings: Settings) -> None:
    logs.configure(settings.log_format == "json", settings.log_level)
    budget = Budget(int(settings.skew_budget * SECOND_US), int(settings.max_sample_age * SECOND_US))
    identity = Identity(secrets.token_hex(8), socket.gethostname(), str(settings.advertised), settings.lead)
    access, tls = Access(settings.tokens), None
    if settings.tls_cert and settings.tls_key:
        tls = ServerTls(settings.tls_cert, settings.tls_key, settings.tls_client_ca)
    async with contextlib.AsyncExitStack() as stack:
        store = open_store(settings.store)
        stack.push_async_callback(store.close)
        node = Node(Resources(store, Clock(_source(settings), budget), identity, settings.quota), settings.namespace)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, node.stop)

        # The ports come before the head: a node that cannot serve must not depose one that can.
        server = Server(node, settings.listen, access, tls)
        receivers = [
            *map(Webhook, settings.alert_webhook),
            *map(Alertmanager, settings.alertmanager),
            *map(Slack, settings.alert_slack),
        ]
        if settings.http_address is not None:
            site = Site(node, settings.http_address, access, tls.for_http() if tls else None, receivers)
            await stack.enter_async_context(site.serving())
        await stack.enter_async_context(_alerting(node, settings, receivers))
        stack.callback(asyncio.create_task(collector.pace(node.in_memory)).cancel)
        await server.start()
        stack.push_async_callback(server.stop)
        log.info("serving", listen=str(settings.listen), store=store.name, clock=settings.clock or "ntp")
        if settings.clock == "host":
            log.warning("clock_unverified", why="--clock host catches steps, but cannot know true time")
        try:
            await node.run()
        except* ClockfenceError as failed:
            fatal = failed.exceptions[0]
        else:
            return
        raise fatal


@contextlib.asynccontextmanager
async def _alerting(node: Node, settings: Settings, receivers: Sequence[Webhook]) -> AsyncIterator[None]:
    alerts = Alerts(node, str(settings.advertised), receivers)
    watching = asyncio.create_task(alerts.run(Conditions(node, settings.ntp_poll, settings.overdue_after)))
    delivering = [asyncio.create_task(receiver.run()) for receiver in receivers]
    try:
        yield
    finally:
        watching.cancel()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_ALERTS_S):
                await asyncio.gather(*(receiver.idle.wait() for receiver in receivers))
        for task in delivering:
            task.cancel()
        await asyncio.wait([watching, *delivering])


def _source(settings: Settings) -> Source:
    if settings.ntp:
        return NtpSource(settings.ntp, settings.ntp_poll)
    return KernelSource() if settings.clock == "kernel" else HostSource()
