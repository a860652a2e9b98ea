"""Fills prompts with the job's past: bounded, and unable to pass for the prompt's own words."""

import math
import re
import tomllib
from collections.abc import Sequence
from importlib.resources import files
from json import dumps
from string import Template

from keryx.agent.profile import Profile
from keryx.agent.state import Call, Output, State, Summary, Turn, finished_calls, rounds_to_show
from keryx.models import Message
from keryx.models.hermes import defuse
from keryx.runtime import current_step

# Estimated tokens for each part, out of a context of 8,192. The rest is for prompts and a reply.
TOOL_TOKENS = 3000
_HISTORY_TOKENS = 700
_PROGRESS_TOKENS = 900
_EFFECT_TOKENS = 600
_SETBACK_TOKENS = 500
# These come out of the tool results' share.
SUMMARY_TOKENS = 400
_MEMORY_TOKENS = 600
_SKILL_TOKENS = 1024

_LATEST_TURNS = 10

_OWN_TAGS = re.compile(r"<(?=\s*/?\s*objective\b)", re.IGNORECASE)
_LETTERS = re.compile(r"[A-Za-z]{1,4}| (?=[A-Za-z])")


class Prompts:
    """The texts in one node's TOML file. A `$field` is filled once; its value is never read."""

    def __init__(self, node: str, package: str = __package__) -> None:
        source = files(package).joinpath(f"{node}.toml").read_text("utf-8")
        self._texts = {name: Template(text.strip()) for name, text in tomllib.loads(source).items()}

    def __call__(self, name: str, /, **fields: object) -> str:
        return self._texts[name].substitute(fields)


_shared = Prompts("prompting")


def room_for(part: int) -> int:
    """The part's share of this model's context."""
    step = current_step()
    return part * (step.context_tokens or step.settings.model_context) // 8192


def room_for_tools(state: State) -> int:
    taken = skills(state) + memories(state) + earlier_rounds(state) + _earlier_turns(state)
    return max(room_for(TOOL_TOKENS) - tokens_in(taken), room_for(TOOL_TOKENS) // 2)


def conversation(system: Sequence[str], user: Sequence[str]) -> list[Message]:
    return [
        {"role": role, "content": "\n\n".join(filter(None, parts))}
        for role, parts in (("system", system), ("user", user))
    ]


def tokens_in(text: str) -> int:
    """A cautious estimate: some tokenizers spend a token on each digit, sign or foreign byte."""
    words = _LETTERS.findall(text)
    return len(text.encode(errors="replace")) - sum(len(w) - (w != " ") for w in words)


def excerpt(text: str, tokens: int) -> str:
    """Text from a tool or a model, cut in the middle if it is too long, and defused."""
    return excerpt_and_gap(text, tokens)[0]


def excerpt_and_gap(text: str, tokens: int) -> tuple[str, int | None]:
    """Also where the part that is left out starts, if one is."""
    keep = min(len(text), tokens * 5)
    shown, head = text, None
    while True:
        if keep < len(text):
            tail = keep // 4
            head = keep - tail
            gap = f"\n[… {len(text) - keep:,} characters left out …]\n"
            shown = text[:head] + gap + text[len(text) - tail :]
        shown = _OWN_TAGS.sub("&lt;", defuse(shown))
        if (size := tokens_in(shown)) <= tokens or keep == 0:
            return shown, head
        keep = math.floor(keep * min(0.9, tokens / size))


def quoted(text: str, tokens: int) -> str:
    """An excerpt with its later lines indented, so that none can pass for a heading."""
    indented = "\n  ".join(text.strip().splitlines())
    return excerpt(indented, tokens)


def latest(items: Sequence[str], tokens: int) -> str:
    """As many of the last items as fit, and how many do not."""
    left_out = len(items) - _fitting(items, tokens)
    note = [f"({left_out} earlier ones left out)"] if left_out else []
    return "\n".join([*note, *items[left_out:]])


def _fitting(items: Sequence[str], tokens: int) -> int:
    """How many of the last items; at least one."""
    for kept, item in enumerate(reversed(items)):
        tokens -= tokens_in(item)
        if tokens < 0 and kept:
            return kept
    return len(items)


def share(tokens: int, among: int, least: int = 60) -> int:
    return max(tokens // max(among, 1) - 20, least)  # less the words round each item


def objective(state: State) -> str:
    return _shared("objective", objective=state["objective"])


def history(state: State) -> str:
    turns = _section("history", _latest_turns(state), room_for(_HISTORY_TOKENS))
    return "\n\n".join(filter(None, (_earlier_turns(state), turns)))


def turns_shown(state: State) -> int:
    return _fitting(_latest_turns(state), room_for(_HISTORY_TOKENS))


def turn_in_words(turn: Turn, tokens: int) -> str:
    asked, answered = (quoted(text, tokens // 2) for text in (turn["objective"], turn["answer"]))
    return _shared("turn", objective=asked, answer=answered)


def _latest_turns(state: State) -> list[str]:
    summary, turns = state.get("history_summary"), state["history"]
    turns = turns[max(summary["covers"] if summary else 0, len(turns) - _LATEST_TURNS) :]
    each = share(room_for(_HISTORY_TOKENS), len(turns), least=200)
    return [turn_in_words(turn, each) for turn in turns]


def _earlier_turns(state: State) -> str:
    return _summary("earlier_turns", state.get("history_summary"))


def earlier_rounds(state: State) -> str:
    return _summary("earlier_rounds", rounds_to_show(state)[0])


def _summary(name: str, summary: Summary | None) -> str:
    return _shared(name, text=quoted(summary["text"], room_for(SUMMARY_TOKENS))) if summary else ""


def memories(state: State) -> str:
    found = state["recalled"]["memories"] if "recalled" in state else []
    each = share(room_for(_MEMORY_TOKENS) - 20 * len(found), len(found), least=30)
    items = [
        _shared(
            "memory",
            date=memory["date"],
            status=memory["status"],
            objective=quoted(memory["objective"], each // 4),
            outcome=quoted(memory["outcome"], each // 4),
            summary=quoted(memory["summary"], each // 2) or "(none)",
        )
        for memory in found
    ]
    return _shared("memories", items="\n".join(items)) if items else ""


def skills(state: State) -> str:
    found = state["recalled"]["skills"] if "recalled" in state else []
    each = share(room_for(_SKILL_TOKENS), len(found))
    items = [
        "- " + quoted(f"{skill['name']}: {skill['description']}\n{skill['body']}", each)
        for skill in found
    ]
    return _shared("skills", items="\n".join(items)) if items else ""


def progress(state: State) -> str:
    done = [review for review in state["reviews"] if review["passed"]]
    each = share(room_for(_PROGRESS_TOKENS), len(done))
    items = [
        _shared(
            "done",
            goal=quoted(review["goal"], each // 4),
            result=quoted(review["result"], each * 3 // 4),
        )
        for review in done
    ]
    return _section("progress", items, room_for(_PROGRESS_TOKENS))


def setbacks(state: State) -> str:
    items = [
        _shared(
            "setback",
            goal=quoted(review["goal"], 60),
            result=quoted(review["result"], 100),
            feedback=quoted(review["feedback"], 300),
        )
        for review in state["reviews"]
        if not review["passed"]
    ]
    return _section("setbacks", items, room_for(_SETBACK_TOKENS))


def effects(profile: Profile, calls: Sequence[tuple[Call, Output]]) -> str:
    """The calls that changed something, and those that a person refused."""
    items = []
    for call, output in calls:
        tool = profile.tools.get(call["tool"])
        if output["status"] == "skipped":
            items.append(
                _shared("rejected", call=written(call), output=quoted(output["text"], 120))
            )
        elif output["status"] == "success" and tool and not tool.idempotent:
            items.append(
                _shared("completed", call=written(call), output=quoted(output["text"], 40))
            )
    return _section("effects", items, room_for(_EFFECT_TOKENS))


def evidence(state: State, tokens: int) -> str:
    """What the tools have returned, with most room for the newest."""
    newest = reversed(finished_calls(state)[-50:])
    # A small judge takes one result, shown twice, for two that disagree.
    calls = dict.fromkeys((written(call), output["text"]) for call, output in newest)
    items: list[str] = []
    room = tokens
    for call, text in calls:
        shown = quoted(text, max(room - 150 if len(calls) == 1 else room * 2 // 3, 40))
        items.insert(0, _shared("call", call=call, output=shown))
        room -= tokens_in(items[0])
    return _section("evidence", items, tokens)


def written(call: Call) -> str:
    return excerpt(f"{call['tool']} {dumps(call['arguments'], ensure_ascii=False)}", 100)


def _section(name: str, items: Sequence[str], tokens: int) -> str:
    return _shared(name, items=latest(items, tokens)) if items else ""
