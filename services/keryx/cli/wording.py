"""Events and waits in words, the same in `run` as in `show`."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from keryx.cli.terminal import as_json, as_text, counted, local_time, one_line
from keryx.contracts.events import Event
from keryx.contracts.messages import Effect, Usage, Wait
from keryx.contracts.reruns import RerunLink
from keryx.contracts.scores import DIMENSIONS, Score
from keryx.contracts.views import DecisionView

_LONGEST = 300  # `keryx trace` has the whole text


class Line(NamedTuple):
    label: str
    text: str
    style: str = "cyan"


def lines_of(event: Event) -> Iterator[Line]:
    """What a step did or decided. Most events say nothing that a person needs."""
    if event.type == "tool_result":
        style = {"success": "magenta", "skipped": "yellow"}.get(event.status or "", "red")
        outcome = brief(event.tool_output or "") + (" (recorded)" if event.replayed else "")
        yield Line("tool", f"{call_in_words(event.tool_name, event.tool_args)} -> {outcome}", style)
    elif event.type == "agent_delegate":
        task = brief((event.tool_args or {}).get("task"))
        yield Line("delegate", f"{one_line(event.target_agent or '')}: {task}", "magenta")
    elif event.type == "llm_request" and event.escalation:
        yield Line(
            "escalate", f"{one_line(event.model or '')}, {brief(event.escalation)}", "yellow"
        )
    elif event.finding:
        action = brief(event.finding.get("action")).replace("_", " ")
        yield Line("guard", f"{brief(event.error_message or '')} ({action})", "yellow")
    elif event.type == "step_end" and event.outcome == "done":
        yield from _decision(event.detail or {})


def _decision(detail: dict[str, Any]) -> Iterator[Line]:
    if "plan" in detail:
        label = "plan" if detail.get("plan_number", 1) == 1 else f"plan {detail['plan_number']}"
        for number, goal in enumerate(detail["plan"], 1):
            yield Line(label if number == 1 else "", f"{number}. {brief(goal)}")
    if "result" in detail:
        yield Line(f"result {detail.get('plan_step', '')}", brief(detail["result"]), "blue")
    if "score" in detail:
        word, style = ("passed", "green") if detail.get("passed") else ("fell short", "yellow")
        feedback = f": {brief(detail['feedback'])}" if detail.get("feedback") else ""
        yield Line("verdict", f"{detail['score']:.2f}, {word}{feedback}", style)


def brief(value: Any) -> str:
    return one_line(as_text(value), _LONGEST)


def call_in_words(tool: str | None, arguments: Any, most: int | None = _LONGEST) -> str:
    if isinstance(arguments, dict):
        listed = ", ".join(f"{name}={as_json(value)}" for name, value in arguments.items())
    else:
        listed = as_json(arguments)
    return f"{one_line(tool or '', 80)}({listed if most is None else one_line(listed, most)})"


def rerun_in_words(link: RerunLink) -> str:
    return f"{link.kind} of {link.source}" + (f" at step {link.at}" if link.at else "")


def usage_in_words(usage: Usage) -> str:
    tokens = usage.input_tokens + usage.output_tokens
    parts = (tokens and counted(tokens, "token"), usage.usd and in_dollars(usage.usd))
    return ", ".join([counted(usage.steps, "step"), *(part for part in parts if part)])


def in_dollars(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 1 or not usd else f"${usd:.6f}"


def effect_in_words(effect: Effect) -> str:
    what = call_in_words(effect.tool, effect.arguments) if effect.tool else one_line(effect.node)
    return f"step {effect.step}, {what}: {effect.status}"


def decision_in_words(decision: DecisionView) -> str:
    if decision.type != "resume":
        what = "cancelled" if decision.type == "cancel" else "retried"
    elif decision.reason in ("approval", "guard"):
        what = "approved" if decision.value else "rejected"
    else:
        what = f"answered {brief(as_json(decision.value))}"
    who = f" by {one_line(decision.by)}" if decision.by else ""
    note = f": {one_line(decision.note)}" if decision.note else ""
    return f"{local_time(decision.decided_at)}  {what}{who}{note}"


def mark(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def harvest_in_words(score: Score) -> str:
    if (overrule := score.overrule) is None:
        return "yes" if score.harvested else f"no: {' '.join(score.why_not)}"
    who = f" by {overrule.by}" if overrule.by else ""
    note = f": {overrule.note}" if overrule.note else ""
    return f"{'yes' if score.harvested else 'no'}, as decided{who}{note}"


def score_rows(score: Score) -> Iterator[tuple[str, str, str]]:
    """Each part's name, its value and its evidence."""
    judged = f"Unscored: {score.unscored}" if score.unscored else f"Judged by {score.judge}."
    yield "overall", mark(score.overall), judged
    for name in DIMENSIONS:
        if dimension := getattr(score, name):
            first, *rest = dimension.evidence or [""]
            yield name.replace("_", " "), mark(dimension.value), first
            yield from (("", "", line) for line in rest)
    for result in score.scorers:
        word = {True: "Passed.", False: "Not passed.", None: "Does not apply."}[result.passed]
        said = result.error or result.evidence or ""
        yield f"scorer {result.name}", mark(result.value), f"{word} {said}"
    yield "harvested", "", harvest_in_words(score)


def question_of(wait: Wait) -> str:
    """Never cut short: a person must see all that they are approving."""
    value = wait.value
    if wait.reason != "interrupt" and isinstance(value, dict) and "tool" in value:
        subject = call_in_words(value["tool"], value.get("arguments"), most=None)
    elif wait.reason == "guard" and isinstance(value, dict):
        subject = one_line(f"{value.get('message')} ({value.get('detector')})")
    else:
        subject = one_line(as_text(value))
    return {
        "approval": f"Approve {subject}?",
        "outcome_unknown": f"It is not known whether this took effect: {subject}",
        "guard": f"Held by a guard: {subject}",
    }.get(wait.reason, subject)


def waits_in_words(job_id: str, waits: Sequence[Wait]) -> Iterator[str]:
    """Each question, with the commands that answer it."""
    for wait in waits:
        yield question_of(wait)
        # Named even if it is the only one, so that a command run twice cannot answer the next.
        which = ("--wait", wait.wait_id)
        if wait.reason in ("approval", "guard"):
            yield from (f"  {command(verb, which, job_id)}" for verb in ("approve", "reject"))
        elif wait.reason == "outcome_unknown":
            for answer in ({"action": action} for action in ("done", "retry", "fail")):
                yield f"  {command('resume', which, job_id, as_json(answer))}"
        else:
            yield f"  {command('resume', which, job_id, 'ANSWER')}"


def command(verb: str, options: Sequence[str], job_id: str, *values: str) -> str:
    if job_id.startswith("-"):
        return shlex.join(["keryx", verb, *options, "--", job_id, *values])
    return shlex.join(["keryx", verb, job_id, *values, *options])


def follow_command(job_id: str, app: str | None = None) -> str:
    return shlex.join(["keryx", "run", "--id", job_id, *(("--app", app) if app else ())])
