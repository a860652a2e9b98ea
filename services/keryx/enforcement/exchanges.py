"""What a model was asked and what it answered, as it is kept for datasets and replays."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from keryx.contracts.encoding import dumps


class Exchange(NamedTuple):
    question: str  # from `question_of`
    messages: Sequence[Mapping[str, Any]]  # as sent, in the OpenAI API's form
    tools: Sequence[Any]
    reply: Mapping[str, Any]  # a choice: `message` and `finish_reason`

    def stored(self, with_prompt: bool) -> dict[str, Any]:
        """JSON as text, since the report travels as jsonb, which cannot hold "\\u0000"."""
        row: dict[str, Any] = {"question": self.question, "reply": dumps(self.reply)}
        if with_prompt:
            row["messages"] = [dumps(message) for message in self.messages]
            row["tools"] = dumps(self.tools) if self.tools else None
        return row


def question_of(*parts: Any) -> str:
    """Equal for two calls that ask the same."""
    return hashlib.sha256(dumps(parts).encode()).hexdigest()[:32]
