import asyncio
import sqlite3

import aiohttp
import pytest
import uvicorn
from fastapi import FastAPI, Request, Response

from chaos.clock import until
from chaos.processes import free_port
from tests.fences.contract import FenceContract, Resource, SqlFenceContract
from worker_sdk.fences import FenceMiddleware, SqliteFence


class TestSqlite(SqlFenceContract):
    @pytest.fixture
    def resource(self, tmp_path):
        db = sqlite3.connect(path := tmp_path / "app.db")
        db.execute("CREATE TABLE writes (token)")
        yield Resource("sqlite", str(path), lambda: [token for (token,) in db.execute("SELECT * FROM writes")])
        db.close()

    @pytest.fixture
    def fence(self, resource):
        return SqliteFence(resource.where)


class TestHttp(FenceContract):
    @pytest.fixture
    async def resource(self, tmp_path):
        app, writes, port = FastAPI(), [], free_port()
        app.add_middleware(FenceMiddleware, ledger=tmp_path / "ledger.db")

        @app.post("/")
        async def write(request: Request):
            writes.append(int(request.headers.get("clockfence-token", 0)))
            return Response(str(len(writes)), int(request.headers.get("answer") or 200))

        server = uvicorn.Server(uvicorn.Config(app, "127.0.0.1", port, log_level="critical"))
        serving = asyncio.create_task(server.serve())
        await until(lambda: server.started)
        yield Resource("http", f"http://127.0.0.1:{port}/", lambda: writes)
        server.should_exit = True
        await serving

    async def test_statuses(self, resource, tmp_path):
        async def post(token, key, answer="", body=b""):
            headers = {"Clockfence-Fence-Key": "k", "Clockfence-Token": token, "Idempotency-Key": key} if token else {}
            async with (
                aiohttp.ClientSession() as session,
                session.post(resource.where, headers=headers | {"answer": answer}, data=body) as got,
            ):
                return got.status, got.headers.get("Clockfence-Fence")

        assert await post("", "") == (200, None)
        assert await post("x", "a") == (400, "malformed")
        assert await post("5", "a", "429") == (429, None)
        assert await post("5", "a", "201") == (201, None)
        assert await post("6", "a") == (201, "replayed")
        assert await post("6", "a", body=b"other") == (422, "changed")
        assert await post("5", "a") == (409, "stale")
        assert await post("6", "b", "the app acts and then raises") == (500, None)
        assert await post("6", "b") == (500, "unknown")
        SqliteFence(tmp_path / "ledger.db").release("b")
        assert await post("6", "b") == (200, None)
        assert resource.writes() == [0, 5, 5, 6, 6]
