"""Every setting, read from `KERYX_*` variables. docs/settings.md lists them."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from dotenv import dotenv_values
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    field_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from keryx.contracts.errors import UsageError

_Identifier = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$", max_length=63)]
_Url = Annotated[str, Field(pattern=r"^https?://\S+$")]
_KAFKA_OPTION = "KERYX_KAFKA_"


class Price(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    input: NonNegativeFloat
    output: NonNegativeFloat


class PartSettings(BaseSettings):
    """Of a part that has a prefix of its own."""

    @classmethod
    def load(cls, **overrides: Any) -> Self:
        try:
            return cls(**overrides)
        except ValidationError as error:
            problem = error.errors()[0]
            name = f"{cls.model_config['env_prefix']}{problem['loc'][0]}".upper()
            raise UsageError(f"{name}: {problem['msg'].removeprefix('Value error, ')}.") from None


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="KERYX_", env_ignore_empty=True, frozen=True, protected_namespaces=()
    )

    # Servers
    kafka: str | None = Field(None, description="Bootstrap servers.")
    database_url: SecretStr | None = Field(None, description="A libpq URL.")
    app: str | None = Field(None, description="The default for `--app`.")
    home: Path = Field(Path(".keryx"), description="Where the embedded stack keeps its data.")
    namespace: _Identifier = Field("keryx", description="The default for the next three.")
    topic_prefix: _Identifier | None = None
    group_prefix: _Identifier | None = None
    database_schema: _Identifier | None = None
    partitions: PositiveInt = Field(12, description="For each topic that `migrate` creates.")
    connect_seconds: PositiveFloat = Field(5, description="How long a server has to answer.")

    # Models
    model_url: _Url | None = Field(None, description="An OpenAI-compatible base URL.")
    model_key: SecretStr | None = None
    model: str | None = Field(None, description="Unset, the one model that the server lists.")
    outer_model: str | None = Field(None, description="The model that agents escalate to.")
    judge_model: str | None = Field(None, description="The evaluator's model, if another.")
    model_tools: Literal["auto", "native", "text"] = Field(
        "auto", description="Native tool calls, or Hermes-style text; `auto` tries native first."
    )
    model_timeout: PositiveFloat = Field(300, description="Seconds for one model call.")
    model_concurrency: PositiveInt | None = Field(None, description="Calls at once per process.")
    model_context: int = Field(32_768, ge=2048, description="Unless the server says its own.")
    model_max_tokens: PositiveInt | None = Field(None, description="The longest reply.")
    model_max_wait: float = Field(5, ge=0, description="Longer waits for quota go on a timer.")
    model_prices: dict[str, Price] | None = Field(None, description="Dollars a million tokens.")
    record_prompts: bool = Field(True, description="Keep prompts with their job, for datasets.")

    # The built-in agent
    pass_score: float = Field(0.85, ge=0, le=1, description="The lowest score that passes.")
    max_plans: PositiveInt = Field(5, description="Plans for one job.")
    max_plan_steps: PositiveInt = Field(10, description="Steps in one plan.")
    max_tool_rounds: PositiveInt = Field(8, description="Rounds of tool calls in one plan step.")
    max_reasks: int = Field(2, ge=0, description="Times a malformed reply is asked for again.")
    max_delegation_depth: PositiveInt = Field(5, description="Child jobs, one beneath another.")
    escalate_after: PositiveInt = Field(2, description="Setbacks in a row before the outer model.")
    guard: Literal["enforce", "record", "off"] = Field(
        "enforce", description="`record` turns every action of the guard into that."
    )

    # Workers
    concurrency: PositiveInt = Field(100, description="Steps at once, per role and process.")
    lease_seconds: float = Field(5, ge=1, description="Silence after which a worker is dead.")
    drain_seconds: float = Field(25, ge=0, description="How long steps may finish on SIGTERM.")
    step_timeout: PositiveFloat = Field(86_400, description="Seconds for one attempt.")
    stuck_seconds: PositiveFloat = Field(
        900, description="A process with a loop that is stuck for this long exits."
    )
    max_attempts: PositiveInt = Field(3, description="For a step whose error may pass.")
    retry_seconds: PositiveFloat = Field(1, description="The first retry's delay; it doubles.")
    cache_bytes: int = Field(64 * 2**20, ge=0, description="Job state kept by a worker process.")

    # The keeper
    max_active: PositiveInt = Field(500, description="Running jobs per agent or graph.")
    unknown_grace_seconds: float = Field(
        10, ge=0, description="How long a job waits for a worker that has its agent or graph."
    )
    wait_seconds: PositiveFloat | None = Field(None, description="When a wait expires.")
    wait_webhook: SecretStr | None = Field(None, description="A URL that is told of each wait.")
    wait_webhook_secret: SecretStr | None = Field(None, description="Signs those requests.")
    retention_days: float = Field(30, ge=0, description="How long ended jobs stay; 0 is for ever.")

    # Limits
    max_steps: PositiveInt = Field(50_000, description="For a job with no budget of steps.")
    max_tokens: PositiveInt = Field(2_000_000, description="For a job with no budget of tokens.")
    max_job_bytes: PositiveInt = Field(2**20, description="One message on the jobs topic.")
    max_output_bytes: PositiveInt = Field(16 * 2**20, description="One step's output.")
    max_nesting: int = Field(100, gt=0, le=150, description="Of a message or a step's output.")
    max_parallel_tasks: PositiveInt = Field(10_000, description="Steps in one superstep.")
    max_publish_bytes: int = Field(
        900_000, ge=4096, description="A larger result is published as a reference."
    )

    # Observing
    trace_content: bool = Field(False, description="Put prompts and tool data into spans.")
    log_level: Literal["DEBUG", "INFO", "WARNING", "ERROR"] = "INFO"
    log_format: Literal["text", "json"] = "text"
    status_address: str | None = Field(
        None, description="Where a worker serves health and metrics."
    )

    @field_validator("status_address")
    @classmethod
    def _has_host_and_port(cls, address: str | None) -> str | None:
        if address and not re.fullmatch(r"(\[[\w:.%]+\]|[\w.-]*):[0-9]{1,5}", address):
            raise ValueError("give a host and a port, such as 0.0.0.0:9464")
        return address

    @classmethod
    def load(cls, **overrides: Any) -> "Settings":
        """Overrides, then the environment, then the file that `keryx dev` writes."""
        given = {name: value for name, value in overrides.items() if value is not None}
        try:
            settings = cls(**given)
            if settings.kafka and settings.database_url and settings.model_url:
                return settings
            return cls(**settings.unset_among(dotenv_values(settings.home / "env")) | given)
        except SettingsError:  # only one setting is JSON
            example = '{"gpt-4o": {"input": 2.5, "output": 10}}'
            raise UsageError(f"KERYX_MODEL_PRICES is not JSON like {example}.") from None
        except ValidationError as error:
            problem = error.errors()[0]
            raise UsageError(f"KERYX_{str(problem['loc'][0]).upper()}: {problem['msg']}.") from None

    def unset_among(self, variables: dict[str, Any]) -> dict[str, Any]:
        """Those of an embedded stack's variables that these settings leave open, by field name."""
        fields = {key.removeprefix("KERYX_").lower(): value for key, value in variables.items()}
        return {
            name: value
            for name, value in fields.items()
            if name in type(self).model_fields
            and name not in self.model_fields_set
            # The embedded model's key and quirks must not reach another server.
            and not (self.model_url and name.startswith("model"))
        }

    @property
    def kafka_options(self) -> dict[str, str]:
        """`KERYX_KAFKA_SASL_USERNAME` is librdkafka's `sasl.username`, and so on."""
        return {
            key.removeprefix(_KAFKA_OPTION).lower().replace("_", "."): value
            for key, value in os.environ.items()
            if key.startswith(_KAFKA_OPTION) and value
        }

    @property
    def schema_name(self) -> str:
        return self.database_schema or self.namespace
