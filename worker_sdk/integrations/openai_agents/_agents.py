"""Copies of an agent, and of those that it can hand off to, with durable models and tools."""

import copy
import weakref
from typing import Any

from agents import Agent, Handoff, RunContextWrapper, Tool
from agents.sandbox import SandboxAgent

from worker_sdk.errors import InvalidRequest
from worker_sdk.integrations.openai_agents._model import durable_model
from worker_sdk.integrations.openai_agents._tools import durable_tool

_MARK = "_is_durable"


def is_durable(agent: object) -> bool:
    return getattr(agent, _MARK, False)


class Copies:
    """Each agent is copied once, since handoffs may form a cycle."""

    def __init__(self) -> None:
        self._by_id: dict[
            int, tuple[Agent[Any], Agent[Any]]
        ] = {}  # The original is kept, so that its id stays its own.

    def of(self, agent: Agent[Any]) -> Agent[Any]:
        if is_durable(agent):
            return agent
        if id(agent) in self._by_id:
            return self._by_id[id(agent)][1]
        if isinstance(agent, SandboxAgent):
            raise InvalidRequest(f"the sandbox of the agent {agent.name!r} would act again on every replay")
        durable = copy.copy(agent)
        self._by_id[id(agent)] = (agent, durable)
        durable.model = durable_model(agent.model)
        durable.tools = [durable_tool(tool) for tool in agent.tools]
        durable.handoffs = [self.of(one) if isinstance(one, Agent) else self._handoff(one) for one in agent.handoffs]

        async def get_all_tools(run_context: RunContextWrapper[Any]) -> list[Tool]:
            """The tools of MCP servers are known only now."""
            return [durable_tool(tool) for tool in await type(agent).get_all_tools(durable, run_context)]

        vars(durable).update({"get_all_tools": get_all_tools, _MARK: True})
        return durable

    def _handoff(self, handoff: Handoff[Any, Any]) -> Handoff[Any, Any]:
        async def hand_off(context: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
            return self.of(await handoff.on_invoke_handoff(context, arguments))

        durable = copy.copy(handoff)
        durable.on_invoke_handoff = hand_off
        if isinstance(target := handoff._agent_ref and handoff._agent_ref(), Agent):
            durable._agent_ref = weakref.ref(self.of(target))
        return durable
