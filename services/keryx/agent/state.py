"""The agent's state: plain data. What grows is only appended to, so each write is small."""

from operator import add
from typing import Annotated, Any, Literal, TypedDict


class Call(TypedDict):
    """One tool call. It is all that its step is sent."""

    id: str  # unique in the job
    tool: str
    arguments: dict[str, Any]
    repeated: bool  # it would repeat an effect, so it needs approval
    known: bool  # the agent had the tool when the call was made
    problem: str | None  # why it must not run


class Round(TypedDict):
    """One reply of the executor's that calls tools."""

    plan_number: int
    plan_step: int
    text: str
    calls: list[Call]


class Output(TypedDict):
    call_id: str
    status: Literal["success", "failed", "skipped"]
    text: str  # whole; prompts show a part


class Review(TypedDict):
    """How one plan step ended."""

    plan_number: int
    goal: str
    result: str
    passed: bool
    score: float | None  # None if there was no result to judge
    feedback: str


class Turn(TypedDict):
    objective: str
    answer: str


class State(TypedDict, total=False):
    objective: str
    history: Annotated[list[Turn], add]  # all that a thread carries from job to job

    plan: list[str]
    plan_number: int  # from 1
    plan_step: int  # from 1
    next: Literal["planner", "tool", "evaluator", "executor", "end"]
    result: str  # the executor's, for the current plan step

    rounds: Annotated[list[Round], add]
    outputs: Annotated[list[Output], add]
    reviews: Annotated[list[Review], add]

    answer: Any  # text, or JSON for an agent with an output model


def current_goal(state: State) -> str:
    return state["plan"][state["plan_step"] - 1]


def place_in_plan(state: State) -> Literal["step", "last_step", "only_step"]:
    if state["plan_step"] < len(state["plan"]):
        return "step"
    is_all_the_work = not any(review["passed"] for review in state["reviews"])
    return "only_step" if is_all_the_work else "last_step"


def current_rounds(state: State) -> list[Round]:
    now = (state["plan_number"], state["plan_step"])
    return [past for past in state["rounds"] if (past["plan_number"], past["plan_step"]) == now]


def finished_calls(state: State) -> list[tuple[Call, Output]]:
    """Every call of the job so far, in order, with what came of it."""
    outputs = {output["call_id"]: output for output in state["outputs"]}
    return [(call, outputs[call["id"]]) for past in state["rounds"] for call in past["calls"]]
