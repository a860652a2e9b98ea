"""What a model was asked and what it answered, as it is kept for datasets and replays."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from keryx.contracts.encoding import dumps
from keryx.redaction import redact


class Exchange(NamedTuple):
    question: str  # from `question_of`
    messages: Sequence[Mapping[str, Any]]  # as sent, in the OpenAI API's form
    tools: Sequence[Any]
    reply: Mapping[str, Any]  # a choice: `message` and `finish_reason`

    def stored(self, with_prompt: bool) -> dict[str, Any]:
        """JSON as text, since the report travels as jsonb, which cannot hold "\\u0000"."""
        reply = dumps(self.reply)
        # Only this process knows its secrets. A replay needs the reply whole, and a dataset not.
        if (redacted := redact(reply)) != reply:
            reply = f'{reply[:-1]},"redacted":{redacted}}}'
        row: dict[str, Any] = {"question": self.question, "reply": reply}
        if with_prompt:
            row["messages"] = [redact(dumps(message)) for message in self.messages]
            row["tools"] = redact(dumps(self.tools)) if self.tools else None
        return row


def question_of(*parts: Any) -> str:
    """Equal for two calls that ask the same."""
    return hashlib.sha256(dumps(parts).encode()).hexdigest()[:32]
