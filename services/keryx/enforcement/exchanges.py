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


def question_of(*parts: Any, swaps: Mapping[str, str] | None = None) -> str:
    """Equal for two calls that ask the same. A replay swaps its job's id for its source's."""
    text = dumps(parts)
    for own, theirs in (swaps or {}).items():
        text = text.replace(dumps(own)[1:-1], dumps(theirs)[1:-1])
    return hashlib.sha256(text.encode()).hexdigest()[:32]
