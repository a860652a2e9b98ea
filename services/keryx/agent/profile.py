"""What the four nodes know of their agent."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pydantic import BaseModel

from keryx.runtime import current_step
from keryx.tools.definition import AnyTool


@dataclass(frozen=True)
class Profile:
    name: str
    instructions: str
    tools: Mapping[str, AnyTool]
    own_model: str | None
    own_pass_score: float | None
    own_max_plans: int | None
    output: type[BaseModel] | None
    delegates: Mapping[str, str] = field(default_factory=dict)  # each one's name, by its tool's

    @property
    def model(self) -> str | None:
        return current_step().job.model or self.own_model

    @property
    def pass_score(self) -> float:
        own = self.own_pass_score
        return current_step().settings.pass_score if own is None else own

    @property
    def max_plans(self) -> int:
        return self.own_max_plans or current_step().settings.max_plans
