"""Tool calls as text, in the Hermes format, for models and servers that have no native ones."""

import re
import tomllib
from collections.abc import Collection, Sequence
from importlib.resources import files
from json import dumps
from string import Template
from typing import Any

from keryx.models import lenient
from keryx.models.replies import CUT_OFF, Message, Reply, ToolCall, read_call

_PROMPTS = tomllib.loads(files(__package__).joinpath("hermes.toml").read_text("utf-8"))
_OPEN, _CLOSE = "<tool_call>", "</tool_call>"
_BODY = re.compile(r"\s*(?:```\w*\s*)?(?=[{\[])")
_ENDING = re.compile(rf"{_CLOSE}|(?={_OPEN})|\Z")
_NAME = re.compile(r"""["']name["']\s*:\s*["']([\w.-]+)["']""")
_ARGUMENTS = re.compile("arguments|parameters|args")
_RESULT_TAGS = re.compile(r"\A<tool_response>|</tool_response>\Z")
_FENCED = re.compile(r"\A```\w*\s*(.*?)\s*```\Z", re.DOTALL)
# The format's own tags, and chat templates' special tokens such as <|im_end|>.
_MARKUP = re.compile(r"<(?=\s*/?\s*(?:tool_call|tool_response|tools)\b|[|\uff5c])", re.IGNORECASE)
_UNREADABLE = (
    "This call is not valid JSON. Write it as "
    '<tool_call>{"name": "<tool name>", "arguments": {"<argument name>": <value>}}</tool_call>.'
)


def defuse(text: str) -> str:
    """The text, unable to open or close a call, a result or a turn of the conversation."""
    return _MARKUP.sub("&lt;", text)


def with_system(messages: Sequence[Message], text: str) -> list[Message]:
    """Add to the system message, as many templates allow only one."""
    if messages and messages[0]["role"] == "system":
        return [{"role": "system", "content": f"{messages[0]['content']}\n\n{text}"}, *messages[1:]]
    return [{"role": "system", "content": text}, *messages]


def render(messages: Sequence[Message], tools: Sequence[dict[str, Any]]) -> list[Message]:
    """The same conversation, with its tools, calls and results written out as text."""
    rendered: list[Message] = []
    for message in messages:
        role, parts = message["role"], [message.get("content") or ""]
        if role == "tool":
            role, parts = "user", [f"<tool_response>\n{defuse(parts[0])}\n</tool_response>"]
        for call in message.get("tool_calls", ()):
            past = read_call(call["function"]["name"], call["function"]["arguments"])
            written = dumps({"name": past.name, "arguments": past.arguments}, ensure_ascii=False)
            parts.append(f"{_OPEN}{written}{_CLOSE}")
        if rendered and rendered[-1]["role"] == role:  # some templates insist on alternation
            parts.insert(0, rendered.pop()["content"])
        rendered.append({"role": role, "content": "\n".join(filter(None, parts))})
    if not tools:
        return rendered
    if messages[-1]["role"] == "tool":
        rendered[-1]["content"] += f"\n{_PROMPTS['after_results']}"
    listed = "\n".join(dumps(tool, ensure_ascii=False) for tool in tools)
    return with_system(rendered, Template(_PROMPTS["tools"]).substitute(tools=listed))


def parse(reply: Reply, names: Collection[str]) -> Reply:
    """Move the calls that are written in the reply's text to its calls."""
    text = reply.text
    position = first = text.find(_OPEN)
    if first < 0:
        bare = _bare_calls(text, names)
        # Small models wrap their answer in the tags that they have just read.
        answer = _RESULT_TAGS.sub("", text).strip()
        return Reply("" if bare else answer, tuple(bare), reply.finish_reason)
    calls: list[ToolCall] = []
    while position >= 0:
        tagged, end = _tagged_calls(text, position + len(_OPEN), reply.finish_reason == "length")
        calls += tagged
        position = text.find(_OPEN, end)
        if "<tool_response>" in text[end:position]:
            break  # the model invented a result, and its later calls build on that
    return Reply(_RESULT_TAGS.sub("", text[:first]).strip(), tuple(calls), reply.finish_reason)


def _tagged_calls(text: str, start: int, was_cut: bool) -> tuple[list[ToolCall], int]:
    # The JSON is read first, since a string inside it may hold the closing tag.
    body = _BODY.match(text, start)
    body_end = lenient.end_of_value(text, body.end()) if body else None
    ending = _ENDING.search(text, body_end or start)
    assert ending  # it matches at the end of the text
    named = _NAME.search(text, start, ending.end())
    name = named[1] if named else "unnamed"
    if was_cut and (ending.start() == len(text) or (not body_end and _OPEN not in text[start:])):
        return [ToolCall(name, problem=CUT_OFF)], len(text)
    calls = _read(text[body.end() : body_end]) if body and body_end else []
    return calls or [ToolCall(name, problem=_UNREADABLE)], ending.end()


def _bare_calls(text: str, names: Collection[str]) -> list[ToolCall]:
    """A reply that is nothing but calls, with the tags forgotten."""
    text = _FENCED.sub(r"\1", text.removesuffix(_CLOSE).strip())
    calls = _read(text) if text.startswith(("{", "[")) and _ARGUMENTS.search(text) else []
    return calls if all(call.name in names for call in calls) else []


def _read(text: str) -> list[ToolCall]:
    """One call, or a list of them as some models write. None if any is unreadable."""
    try:
        written = lenient.loads(text)
    except ValueError:
        return []
    calls = []
    for item in written if isinstance(written, list) else [written]:
        if not isinstance(item, dict) or "name" not in item:
            return []
        key = next((key for key in item if _ARGUMENTS.fullmatch(key)), None)
        if key is None and len(item) > 1:
            return []  # running it on its defaults would drop what the model asked for
        calls.append(read_call(item["name"], item.get(key)))
    return calls
