"""Translate LangChain's tools into ours, and offer the picture tools to LangChain agents."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from lfm_tasks import JsonTask, RequestError, Tool
from lfm_tasks.errors import first_line
from llm_lfm import roster
from llm_lfm.picture_tools import PictureTools

from .errors import langchain_errors


def look_tools(folder: str | os.PathLike[str], model: str = roster.DEFAULT_MODEL) -> list[BaseTool]:
    """Tools with which any agent can list the pictures in `folder`, and ask our model about them."""
    with langchain_errors():
        tools = PictureTools(folder, model)

    def look(path: str, question: str) -> str:
        """Look at a picture or PDF, and answer one simple question about it."""
        return tools.look(path, question)

    def list_pictures(containing: str = "") -> str:
        """List the paths of the pictures that can be looked at, or of those whose path contains some text."""
        return tools.pictures(containing)

    return [StructuredTool.from_function(function) for function in (look, list_pictures)]


def _openai_tool(tool: Any) -> dict[str, Any]:
    """The tool in OpenAI's format. It keeps the tool's schema, as LangChain's converter drops recursive types."""
    try:
        function = dict(convert_to_openai_tool(tool)["function"])
    except (KeyError, TypeError, ValueError) as error:
        raise RequestError(f"Cannot use {str(tool)[:100]} as a tool: {first_line(error)}") from error
    kind = tool.tool_call_schema if isinstance(tool, BaseTool) else tool
    whole = JsonTask("", kind).schema.schema if hasattr(kind, "model_json_schema") else {}
    names = function.get("parameters", {}).get("properties", {}).keys()
    if "$defs" in whole and whole.get("properties", {}).keys() in (set(), names):  # Do not reveal hidden arguments.
        function["parameters"] = whole
    return {"type": "function", "function": function}


def unique_tools(tools: Iterable[Any]) -> list[dict[str, Any]]:
    """The tools in OpenAI's format, without duplicates. One tool may be given both as a class and as its schema."""
    found: dict[object, dict[str, Any]] = {}
    for given in tools:
        function = (tool := _openai_tool(given))["function"]
        signature = (function["name"], *function.get("parameters", {}).get("properties", ()))
        # Each BaseTool has its own code, so two with the same signature are still different tools.
        found.setdefault(id(given) if isinstance(given, BaseTool) else signature, tool)
    return list(found.values())


def tools_of(given: Sequence[Any]) -> list[Tool]:
    functions = (_openai_tool(tool)["function"] for tool in given)
    return [Tool(item["name"], item.get("description", ""), item.get("parameters")) for item in functions]


def choice_of(choice: Any) -> Any:
    """Translate any provider's form of `tool_choice` into a keyword, such as "auto", or a tool's name."""
    if isinstance(choice, bool):
        return "required" if choice else "auto"
    if isinstance(choice, Mapping):
        inner = choice.get("function", choice)
        return (inner.get("name") if isinstance(inner, Mapping) else None) or choice.get("type", choice)
    return choice
