"""Tools: how one is defined, and the one way in which it is called."""

from keryx.tools.calling import ToolResult, call_tool
from keryx.tools.definition import Tool, tool

__all__ = ["Tool", "ToolResult", "call_tool", "tool"]
