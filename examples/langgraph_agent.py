"""A LangGraph agent whose tools are effects, beside its own checkpointer.

The checkpointer lets a later attempt start at the node that did not finish. That node runs again from its
top, so a checkpointer alone would repeat a payment whose answer was lost. An effect does not.

Give `handler_for` your model, tools and checkpointer, and register what it returns with `worker.handler`.
A tool with the tag "needs-approval" first waits for an event, such as "pay.2.0.approval".
"""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.prebuilt.tool_node import ToolCallRequest
from pydantic import BaseModel, ValidationError

from worker_sdk import Permit, Run, current_run


def this_run() -> Run:
    run = current_run()
    assert isinstance(run, Run), "the graph runs only in an async handler"
    return run


async def as_effect(request: ToolCallRequest, execute: Callable[[ToolCallRequest], Awaitable[Any]]) -> Any:
    call, messages = request.tool_call, request.state["messages"]
    if request.tool is None:
        return await execute(request)  # LangGraph tells the model that there is no such tool.

    # Bad arguments go back to the model before the effect begins. Inside it, any error is a doubt.
    schema = request.tool.tool_call_schema
    try:
        if isinstance(schema, type) and issubclass(schema, BaseModel):
            schema.model_validate(call["args"])
    except ValidationError as invalid:
        return ToolMessage(str(invalid), name=call["name"], tool_call_id=call["id"], status="error")

    async def perform(permit: Permit) -> Any:
        return (await execute(request)).content

    # The name comes from the call's place in the conversation, since a model may reuse a call's id.
    place = [(one["id"], one["name"], one["args"]) for one in messages[-1].tool_calls].index(
        (call["id"], call["name"], call["args"])
    )
    run, name = this_run(), f"{call['name']}.{len(messages)}.{place}"
    if "needs-approval" in (request.tool.tags or ()) and not await run.wait_for_event(f"{name}.approval"):
        return ToolMessage("declined", name=call["name"], tool_call_id=call["id"], status="error")
    result = await run.effect(name, perform, input=call["args"])
    return ToolMessage(result, name=call["name"], tool_call_id=call["id"])


def handler_for(
    model: BaseChatModel, tools: Sequence[BaseTool], checkpointer: BaseCheckpointSaver[Any]
) -> Callable[[Run, str], Coroutine[Any, Any, str]]:
    model_with_tools = model.bind_tools(tools)

    async def think(state: MessagesState) -> MessagesState:
        """The answer is a step too. If a checkpoint is lost, the graph then comes to the same effects again."""

        async def ask() -> AIMessage:
            return await model_with_tools.ainvoke(state["messages"])

        return {"messages": [await this_run().step(f"model.{len(state['messages'])}", ask)]}

    builder = StateGraph(MessagesState)
    builder.add_node("think", think)
    # With `handle_tool_errors`, the model would be told that a call failed when it may have succeeded.
    builder.add_node("tools", ToolNode(tools, awrap_tool_call=as_effect, handle_tool_errors=False))
    builder.add_edge(START, "think")
    builder.add_conditional_edges("think", tools_condition)
    builder.add_edge("tools", "think")
    graph = builder.compile(checkpointer=checkpointer)

    async def agent(run: Run, request: str) -> str:
        config: RunnableConfig = {"configurable": {"thread_id": run.id}}
        has_begun = bool((await graph.aget_state(config)).values)
        start: Any = None if has_begun else {"messages": [("user", request)]}
        state = await graph.ainvoke(start, config, durability="sync")
        return str(state["messages"][-1].text)

    return agent
