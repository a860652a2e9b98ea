"""`Agent`: a name, instructions and tools, checked and made into a graph."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from keryx.agent.profile import Phase, Profile
from keryx.contracts.errors import UsageError
from keryx.contracts.messages import DEFAULT_AGENT, Name
from keryx.enforcement.policy import Choices
from keryx.tools.arithmetic import calculator
from keryx.tools.definition import AnyTool, Tool
from keryx.tools.files import list_files, read_file


class _Options(BaseModel):
    model_config = ConfigDict(strict=True)

    name: Name
    instructions: str
    role: str
    goal: str
    output: type[BaseModel] | None
    delegates: list[Any] | tuple[Any, ...]
    model: Name | None
    pass_score: float | None = Field(ge=0, le=1)
    max_plans: PositiveInt | None
    max_active: PositiveInt | None
    outer_model: Name | None
    outer_phases: tuple[Phase, ...] = Field(strict=False)
    escalate_after: PositiveInt | None
    reasoning: bool
    memory: bool
    skills: Literal["review"] | bool


class Agent:
    """Plans, works with its tools, and has each result judged. None means the setting.

    Args:
        name: What a job's `agent` field says.
        instructions: Shown to the planner, the executor and the judge.
        role: Who it is. Shown with its instructions, and to agents that can delegate to it.
        goal: What it is for. Shown likewise.
        tools: Made with `@tool`. Plain functions and LangChain tools count as not idempotent.
        delegates: The agents, or their names, that it may hand tasks to.
        output: The model that its answer must fit. The answer is then JSON, not text.
        model: Used unless the job names another.
        pass_score: The lowest score with which a plan step passes.
        max_plans: How many plans may fall short before the job fails.
        max_active: How many of its jobs run at once.
        outer_model: The stronger model that it escalates to.
        outer_phases: What that model always does: "planning", "final_answer" or "judging".
        escalate_after: How many failed verdicts, or rounds of malformed calls, in a row.
        reasoning: Whether it reasons in tags, which are recorded and watched for drift.
        guard: For each detector, what is done about its findings.
        memory: Whether it remembers its finished jobs, and recalls the relevant ones.
        skills: Whether it learns skills and uses them; with "review", only once approved.
        scorers: Functions of a finished run. One that fails any is not harvested.
    """

    def __init__(
        self,
        name: str,
        *,
        instructions: str = "",
        role: str = "",
        goal: str = "",
        tools: Iterable[Any] = (),
        delegates: Sequence["Agent | str"] = (),
        output: type[BaseModel] | None = None,
        model: str | None = None,
        pass_score: float | None = None,
        max_plans: int | None = None,
        max_active: int | None = None,
        outer_model: str | None = None,
        outer_phases: Sequence[Phase] = (),
        escalate_after: int | None = None,
        reasoning: bool = False,
        guard: Choices | None = None,
        memory: bool = False,
        skills: bool | Literal["review"] = False,
        scorers: Sequence[Callable[[Any], Any]] = (),
    ) -> None:
        try:
            _Options(
                name=name,
                instructions=instructions,
                role=role,
                goal=goal,
                output=output,
                delegates=delegates,  # type: ignore[arg-type]
                model=model,
                pass_score=pass_score,
                max_plans=max_plans,
                max_active=max_active,
                outer_model=outer_model,
                outer_phases=outer_phases,
                escalate_after=escalate_after,
                reasoning=reasoning,
                memory=memory,
                skills=skills,
            )
        except ValidationError as error:
            problem = error.errors()[0]
            raise UsageError(f"Agent {name!r}: {problem['loc'][0]}: {problem['msg']}.") from None
        self.name = name
        self.max_active = max_active
        self._guard = guard
        self._scorers = scorers
        self._about = " ".join(f"{label}: {text}" for label, text in _about(role, goal))
        self._delegates = list(delegates)
        told = "\n".join([*(f"Your {k.lower()}: {v}" for k, v in _about(role, goal)), instructions])
        self._profile = Profile(
            name,
            told.strip(),
            _by_name(name, tools),
            model,
            pass_score,
            max_plans,
            output,
            own_outer_model=outer_model,
            outer_phases=tuple(outer_phases),
            own_escalate_after=escalate_after,
            reasons_in_tags=reasoning,
            memory=memory,
            skills=skills,
        )

    def __repr__(self) -> str:
        return f"<agent {self.name}>"


def default_agent() -> Agent:
    """The agent that there is when there is no app."""
    return Agent(DEFAULT_AGENT, tools=[calculator, read_file, list_files])


def _about(role: str, goal: str) -> list[tuple[str, str]]:
    return [(label, text) for label, text in (("Role", role), ("Goal", goal)) if text]


def _by_name(agent: str, functions: Iterable[Any]) -> dict[str, AnyTool]:
    if isinstance(functions, str) or not isinstance(functions, Iterable):
        raise UsageError(f"Agent {agent!r}: tools must be a list of functions.")
    tools: dict[str, AnyTool] = {}
    for function in functions:
        tool = function if isinstance(function, Tool) else Tool(function)
        if tools.setdefault(tool.name, tool) is not tool:
            raise UsageError(
                f"Agent {agent!r} has two tools named {tool.name!r}. Rename one with name=, or "
                "give mcp_tools or file_tools a prefix=."
            )
    return tools
