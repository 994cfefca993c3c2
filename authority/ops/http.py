"""The pages at --http."""

import contextlib
import os
import ssl
from collections.abc import AsyncIterator

from aiohttp import web

from authority.node.node import Node
from worker_sdk.address import Address
from worker_sdk.errors import ClockfenceError


@contextlib.asynccontextmanager
async def serve_http(node: Node, address: Address, tls: ssl.SSLContext | None) -> AsyncIterator[None]:
    # Both probes stay green while the clock is uncertain: leases must still renew, and a restart would not help.
    async def healthz(request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(request: web.Request) -> web.Response:
        problem = node.problem
        return web.Response(text=f"{problem or 'ok'}\n", status=503 if problem else 200)

    app = web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *address, ssl_context=tls).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise ClockfenceError(f"cannot listen on {address} for --http: {cause}") from None
        yield
    finally:
        await runner.cleanup()
