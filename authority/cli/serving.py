"""Builds an authority from its settings, and runs it until it is told to stop."""

import asyncio
import contextlib
import secrets
import signal
import socket

import structlog

from authority.api.access import Access
from authority.api.server import Server
from authority.api.tls import ServerTls
from authority.cli.settings import Settings
from authority.clock.ntp import NtpSource
from authority.clock.sources import HostSource, KernelSource, Source
from authority.clock.trust import Budget
from authority.clock.units import SECOND_US
from authority.node.clock import Clock
from authority.node.node import Node
from authority.node.seat import Identity
from authority.ops import logs
from authority.ops.http import serve_http
from authority.store.url import open_store
from worker_sdk.errors import ClockfenceError

log = structlog.get_logger()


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
        node = Node(store, Clock(_source(settings), budget), identity, settings.quota, settings.namespace)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, node.stop)

        # The ports come before the head: a node that cannot serve must not depose one that can.
        server = Server(node, settings.listen, access, tls)
        if settings.http_address is not None:
            await stack.enter_async_context(serve_http(node, settings.http_address, tls.for_http() if tls else None))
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


def _source(settings: Settings) -> Source:
    if settings.ntp:
        return NtpSource(settings.ntp, settings.ntp_poll)
    return KernelSource() if settings.clock == "kernel" else HostSource()
