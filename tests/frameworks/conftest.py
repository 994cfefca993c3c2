"""These tests run only with --peers, since each framework takes seconds to import."""

import os

import pytest

from tests.frameworks.scripts import Bank, Job

# The frameworks read these when they are imported or first used.
os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"
os.environ["LANGSMITH_TRACING"] = "false"
os.environ["LANGCHAIN_TRACING_V2"] = "false"
os.environ["FASTMCP_CHECK_FOR_UPDATES"] = "off"
os.environ["PYDANTIC_AI_NO_BANNER"] = "1"


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def job(kit):
    return Job(kit)
