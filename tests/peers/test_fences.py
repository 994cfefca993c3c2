import contextlib
import os
import shutil
import subprocess
import tempfile
import threading

import psycopg
import pytest
import redis

from chaos.clock import until
from chaos.processes import Process, free_port
from tests.fences.contract import FenceContract, Resource, SqlFenceContract
from worker_sdk import Permit
from worker_sdk.fences import PostgresFence, RedisFence


@pytest.fixture(scope="module")
def postgres():
    user, port = "nobody" if os.geteuid() == 0 else None, free_port()  # It will not run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(*argv):
            subprocess.run(argv, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        run("initdb", "-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
        run("pg_ctl", "-D", "data", "-l", "log", "-w", "-o", f"-h 127.0.0.1 -p {port} -k {folder}", "start")
        try:
            yield f"host=127.0.0.1 port={port} user=test dbname=postgres"
        finally:
            run("pg_ctl", "-D", "data", "-m", "immediate", "stop")


class TestPostgres(SqlFenceContract):
    @pytest.fixture
    def resource(self, postgres):
        with psycopg.connect(postgres, autocommit=True) as db:
            db.execute("DROP TABLE IF EXISTS writes, clockfence_tokens, clockfence_effects")
            db.execute("CREATE TABLE writes (token BIGINT)")
            yield Resource("postgres", postgres, lambda: [token for (token,) in db.execute("SELECT * FROM writes")])

    @pytest.fixture
    def fence(self, resource):
        return PostgresFence(resource.where)

    def test_a_holder_that_stalls_in_its_transaction_loses_it(self, resource):
        fence, inside, release = PostgresFence(resource.where, idle_timeout=0.5), threading.Event(), threading.Event()

        def stall(db):
            db.execute("INSERT INTO writes VALUES (1)")
            inside.set()
            release.wait()

        def old():
            with contextlib.suppress(psycopg.Error):
                fence.run(Permit("a", 1, "k", "run", None, 1), stall)

        thread = threading.Thread(target=old)
        thread.start()
        inside.wait()
        fence.run(Permit("a", 2, "k", "run", None, 1), lambda db: db.execute("INSERT INTO writes VALUES (2)").rowcount)
        release.set()
        thread.join()
        assert resource.writes() == [2]


class TestRedis(FenceContract):
    @pytest.fixture
    async def resource(self, tmp_path):
        port = free_port()
        argv = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--dir", str(tmp_path), "--save", ""]
        server, url = Process("redis", argv, tmp_path), f"redis://127.0.0.1:{port}"
        try:
            await until(lambda: "Ready to accept" in server.output())
            yield Resource(
                "redis", url, lambda: [int(token) for token in redis.Redis.from_url(url).lrange("writes", 0, -1)]
            )
        finally:
            server.kill()

    def test_replies_and_errors_are_replayed_as_they_were(self, resource):
        fence = RedisFence(redis.Redis.from_url(resource.where))
        good, bad = (Permit(key, 1, "k", "run", None, 1) for key in "ab")
        for _ in range(2):
            assert fence.run(good, ("SET", "s", "é"), ("GET", "none"), ("GET", "s"), ("INCR", "n")) == [
                "OK",
                None,
                "é",
                1,
            ]
            with pytest.raises(redis.ResponseError, match="not an integer"):
                fence.run(bad, ("RPUSH", "writes", 1), ("INCR", "s"), ("RPUSH", "writes", 2))
        assert resource.writes() == [1]
