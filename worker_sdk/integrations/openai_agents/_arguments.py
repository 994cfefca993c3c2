"""Checks a model's arguments before a tool's effect begins. Inside the effect, the error would be a doubt."""

from typing import Any

from agents import FunctionTool, ModelBehaviorError
from agents import tool as framework
from jsonschema import Draft202012Validator
from referencing import Registry


def validate(tool: FunctionTool, text: str) -> dict[str, Any]:
    """Returns the arguments as the model sent them."""
    arguments = framework._parse_function_tool_json_input(tool_name=tool.name, input_json=text)
    prepare = getattr(tool.on_invoke_tool, "prepare_arguments", None)
    prepared = prepare(text, tool.name) if prepare is not None else None
    if prepared is not None:
        prepared.owner(text, tool.name)  # `prepare` hides errors. Its owner is the tool's own validator.
        return arguments
    # An MCP tool, or one that was built by hand, has only its schema. An empty registry fetches no remote `$ref`.
    misfit = next(Draft202012Validator(tool.params_json_schema, registry=Registry()).iter_errors(arguments), None)
    if misfit is not None:
        raise ModelBehaviorError(f"the arguments for {tool.name} do not fit its schema at {misfit.json_path}")
    return arguments
