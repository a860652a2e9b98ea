"""Conversations from JSON Lines, as TRL and `keryx dataset export` write them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Json, ValidationError, field_validator

from keryx.contracts.encoding import dumps, whole_characters
from keryx.contracts.errors import UsageError
from keryx.guard.lines import numbered_lines, opened, parsed


class _Function(BaseModel, extra="allow"):
    name: str


class _Tool(BaseModel, extra="allow"):
    type: str = "function"
    function: _Function


class _Called(BaseModel):
    name: str
    arguments: dict[str, Any] | Json[dict[str, Any]] = {}  # OpenAI's API has them as text


class _Call(BaseModel, extra="allow"):
    function: _Called


class _Message(BaseModel, extra="allow"):
    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    tool_calls: list[_Call] | None = None
    weight: Literal[0, 1] | None = None  # 0: a turn that the model sees, but does not learn

    @field_validator("content", mode="before")
    @classmethod
    def _as_text(cls, content: Any) -> Any:
        return (
            whole_characters(content)
            if isinstance(content, str)
            else ""
            if content is None
            else content
        )


class _Row(BaseModel):
    messages: list[_Message]
    tools: list[_Tool] | Json[list[_Tool]] | None = None


@dataclass(frozen=True)
class Row:
    line: int
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]]

    @property
    def turns(self) -> list[slice]:
        """Those to learn from. Messages of the model's that follow each other are one turn."""
        turns: list[slice] = []
        for index, message in enumerate(self.messages):
            if message["role"] == "assistant":
                start = turns.pop().start if turns and turns[-1].stop == index else index
                turns.append(slice(start, index + 1))
        return [turn for turn in turns if all(m.get("weight", 1) for m in self.messages[turn])]


def read_rows(path: Path) -> list[Row]:
    """Raises UsageError for the first bad line."""
    rows = []
    try:
        for number, line in numbered_lines(opened(path)):
            try:
                if line.lstrip().startswith("["):
                    raise UsageError("This is a JSON list. Write one object a line instead.")
                rows.append(_row(number, parsed(line)))
            except UsageError as error:
                raise UsageError(f"{path}, line {number}: {error}") from None
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    if not rows:
        raise UsageError(f"{path} has no rows.")
    return rows


def digest_of(rows: Sequence[Row]) -> str:
    """Of what they say, however the file was saved."""
    digest = hashlib.sha256()
    for row in rows:
        digest.update(dumps([row.messages, row.tools]).encode())
    return digest.hexdigest()


def _row(number: int, value: Any) -> Row:
    if not isinstance(value, dict):
        raise UsageError('A row is an object such as {"messages": [...]}.')
    try:
        checked = _Row.model_validate(value)
    except ValidationError as error:
        problem = error.errors()[0]
        # A union's member is a part of the place too, and says nothing to a person.
        place = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
        cause = problem["msg"].partition(" or instance of")[0]
        raise UsageError(f"{place}: {cause}.") from None
    for index, message in enumerate(checked.messages):
        if "content" not in message.model_fields_set and not message.tool_calls:
            raise UsageError(f"messages.{index} has neither content nor tool_calls.")
    messages = [message.model_dump(exclude_none=True) for message in checked.messages]
    row = Row(number, messages, _as_written(value.get("tools")))
    if not row.turns:
        raise UsageError("There is no assistant's turn to learn from.")
    if row.turns[0].start == 0:
        raise UsageError("The assistant speaks first, with no prompt to answer.")
    return row


def _as_written(tools: Any) -> list[dict[str, Any]]:
    """Their JSON is a part of the prompt, so no key may move."""
    return list((parsed(tools) if isinstance(tools, str) else tools) or ())
