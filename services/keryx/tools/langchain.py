"""A LangChain tool, seen through the same interface as a function's signature."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from pydantic import BaseModel, ValidationError

from keryx.contracts.errors import UsageError
from keryx.tools.errors import ToolError
from keryx.tools.signature import Arguments, explain


def is_langchain_tool(candidate: object) -> bool:
    tools = sys.modules.get("langchain_core.tools.base")  # it is slow to import for nothing
    return tools is not None and isinstance(candidate, tools.BaseTool)


class LangChainSignature:
    def __init__(self, name: str, tool: Any) -> None:
        from langchain_core.utils.function_calling import convert_to_openai_function

        self._name = name
        self.schema: dict[str, Any] = convert_to_openai_function(tool)["parameters"]
        self.parameters = self.schema.setdefault("properties", {})
        shape = tool.tool_call_schema
        is_typed = tool.args_schema and isinstance(shape, type) and issubclass(shape, BaseModel)
        self._model = shape if is_typed else None
        if self._model:
            fields = tool.get_input_schema().model_fields
            for hidden in fields.keys() - shape.model_fields.keys():
                if fields[hidden].is_required():
                    raise UsageError(
                        f"Tool {name!r} has the injected argument {hidden!r}, which only a "
                        "ToolNode fills. Use keryx.context() instead."
                    )

    def validate(self, arguments: Mapping[str, Any]) -> Arguments:
        given = dict(arguments)
        if self._model is None:
            return Arguments(given, given, given)
        try:
            valid = self._model.model_validate(given)
        except ValidationError as error:
            raise ToolError(explain(error, self._name, self.schema)) from None
        return Arguments(dict(valid), given, valid.model_dump(warnings=False))

    def bind(self, function: Callable[..., Any], arguments: Arguments) -> Callable[[], Any]:
        return partial(function, arguments.shown)
