import asyncio
import contextlib
import io
import json
import sys
from typing import NamedTuple

import pytest

from authority.cli.main import main


class Done(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def run(stage, client, monkeypatch):
    """The command, in this process to save its start-up, against a real authority."""
    monkeypatch.setenv("CLOCKFENCE_ADDRESS", stage.address)

    def blocking(args):
        monkeypatch.setattr(sys, "argv", ["clockfence", *map(str, args)])
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), pytest.raises(SystemExit) as exit:
            main()
        return Done(exit.value.code, out.getvalue(), err.getvalue())

    return lambda *args: asyncio.to_thread(blocking, args)
