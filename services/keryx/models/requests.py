"""A request's body, written round the quirks of its server: the fields that it has refused."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from keryx.contracts.encoding import dumps
from keryx.models import hermes
from keryx.models.replies import Message

# Each field that there is a way round, and how a refusal names it.
_COMPLAINTS = {
    "max_tokens": re.compile(r"max_completion_tokens"),
    "temperature": re.compile(r"temperature", re.IGNORECASE),
    "response_format": re.compile(r"response.format|schema|grammar|guided|structured", re.I),
    "tools": re.compile(r"\btool|function.call", re.IGNORECASE),
}


@dataclass(frozen=True)
class Request:
    model: str
    messages: Sequence[Message]
    tools: Sequence[dict[str, Any]]
    schema: dict[str, Any] | None
    temperature: float
    max_tokens: int | None

    def body(self, quirks: Collection[str]) -> dict[str, Any]:
        body: dict[str, Any] = {"model": self.model}
        messages = list(self.messages)
        if "tools" in quirks:
            messages = hermes.render(messages, self.tools)
        elif self.tools:
            body["tools"] = self.tools
        if self.schema:
            # A server that enforces the schema need not show it to the model.
            described = f"Reply with only a JSON object that fits this schema: {dumps(self.schema)}"
            messages = hermes.with_system(messages, described)
            if "response_format" not in quirks:
                named = {"name": self.schema["title"], "schema": self.schema, "strict": True}
                body["response_format"] = {"type": "json_schema", "json_schema": named}
        if "temperature" not in quirks:
            body["temperature"] = self.temperature
        if self.max_tokens:
            name = "max_completion_tokens" if "max_tokens" in quirks else "max_tokens"
            body[name] = self.max_tokens
        return body | {"messages": messages}


def refused_field(body: dict[str, Any], complaint: str) -> str | None:
    return next(
        (f for f, words in _COMPLAINTS.items() if f in body and words.search(complaint)), None
    )
