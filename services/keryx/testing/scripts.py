"""What a script sees, and what it can answer."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any

_OBJECTIVE = re.compile(r"^<objective>(.*)</objective>$", re.DOTALL | re.MULTILINE)
_TOOL_RESPONSE = re.compile(r"<tool_response>\n(.*?)\n</tool_response>", re.DOTALL)


@dataclass(frozen=True)
class Request:
    """One request for a chat completion. Header names are in lower case."""

    body: dict[str, Any]
    headers: dict[str, str]

    @property
    def purpose(self) -> str:
        """`plan`, `action`, `output`, `verdict`, `summary`, `memory`, `skill` or `score`.

        A request from outside keryx is an `action`.
        """
        return self.headers.get("x-keryx-purpose", "action")

    @property
    def text(self) -> str:
        """The text of all its messages."""
        return "\n".join(self._contents())

    @property
    def objective(self) -> str:
        """The job's objective; in a request from outside an agent, the last user message."""
        asked = self._contents("user") or [""]
        found = _OBJECTIVE.search(asked[0])
        return found[1] if found else asked[-1]

    @property
    def tool_results(self) -> list[str]:
        """The results of the current plan step's calls so far, as the model sees them."""
        as_text = [r for text in self._contents("user")[1:] for r in _TOOL_RESPONSE.findall(text)]
        return self._contents("tool") or as_text

    def _contents(self, role: str | None = None) -> list[str]:
        messages = self.body["messages"]
        return [str(m.get("content") or "") for m in messages if role in (None, m["role"])]


@dataclass(frozen=True)
class Reply:
    """What the server does. The functions below make the usual ones."""

    text: str = ""
    calls: tuple[tuple[str, dict[str, Any] | str], ...] = ()  # a string is sent as it is
    call_id: str | None = None  # for every call, in place of unique ones
    finish_reason: str | None = None
    status: int = 200
    retry_after: float | None = None
    body: str | None = None  # sent in place of the whole response
    delay: float = 0

    def __add__(self, other: "Reply") -> "Reply":
        """One reply with the text and calls of both."""
        return replace(self, text=self.text + other.text, calls=self.calls + other.calls)

    def after(self, seconds: float) -> "Reply":
        return replace(self, delay=seconds)


def say(text: str) -> Reply:
    return Reply(text)


def plan(*steps: str) -> Reply:
    return Reply(json.dumps({"steps": steps}))


def call(tool: str, /, **arguments: Any) -> Reply:
    """Call a tool. Add calls together to make them at once."""
    return Reply(calls=((tool, arguments),))


def verdict(score: float, feedback: str = "") -> Reply:
    return Reply(json.dumps({"feedback": feedback, "score": score}))


def grade(plan_coherence: float, factual_grounding: float, reason: str = "") -> Reply:
    """The reply of the judge that scores a finished run."""
    reasons = dict.fromkeys(("plan_reason", "facts_reason"), reason)
    marks = {"plan_coherence": plan_coherence, "factual_grounding": factual_grounding}
    return Reply(json.dumps(reasons | marks))


def http_error(status: int, message: str = "Failed.", *, retry_after: float | None = None) -> Reply:
    return Reply(message, status=status, retry_after=retry_after)
