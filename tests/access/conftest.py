import contextlib
import io

import pytest

from authority.api.access import Role
from authority.cli import tokens as command
from chaos.processes import free_port
from tests.helpers import status_where
from worker_sdk import Client


@pytest.fixture
def token_file(tmp_path):
    return tmp_path / "tokens.toml"


@pytest.fixture
def tokens(token_file):
    """One for each role in the default namespace, and "root" for everything."""

    def add(name, roles, namespace):
        with contextlib.redirect_stdout(io.StringIO()) as out:
            command.add(name, token_file, roles, [namespace])
        return out.getvalue().strip()

    return {role: add(role, [role], "default") for role in Role} | {"root": add("root", list(Role), "*")}


@pytest.fixture
async def guarded(stage, tokens, token_file):
    http = f"127.0.0.1:{free_port()}"
    authority = stage.start_authority("--tokens", str(token_file), "--http", http, "--log-level", "error")
    authority.http = http
    async with Client(authority.address, token=tokens["viewer"]) as client:
        await status_where(client, lambda status: status.leading and status.clock.state == "TRUSTED")
    return authority
