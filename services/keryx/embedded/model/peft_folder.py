"""A LoRA adapter as PEFT saves it, as far as its configuration tells."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, FiniteFloat, PositiveInt, ValidationError

from keryx.contracts.errors import NotFoundError, UsageError

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
# Each changes what the weights mean, in a way that their names and shapes do not show.
_VARIANTS = ("use_dora", "alora_invocation_tokens", "layer_replication", "alpha_pattern")


class _Config(BaseModel, extra="allow"):
    peft_type: str = "LORA"
    base_model_name_or_path: str | None = None
    r: PositiveInt
    lora_alpha: FiniteFloat
    use_rslora: bool = False


@dataclass(frozen=True)
class PeftFolder:
    path: Path
    base: str  # empty if it names none
    alpha: float
    is_rank_stabilised: bool

    @classmethod
    def read(cls, path: Path) -> "PeftFolder":
        try:
            config = _Config.model_validate_json((path / CONFIG).read_text("utf-8-sig"))
            (path / WEIGHTS).stat()
        except (FileNotFoundError, NotADirectoryError):
            raise NotFoundError(
                f"No adapter found for {path}: it needs {CONFIG} and {WEIGHTS}."
            ) from None
        except ValidationError as error:
            problem = error.errors()[0]
            cause = ": ".join([*map(str, problem["loc"]), problem["msg"]])
            raise UsageError(f"{path / CONFIG} is not a LoRA's configuration ({cause}).") from None
        except (OSError, ValueError) as error:
            raise UsageError(f"{path / CONFIG} cannot be read ({error}).") from None
        extra: dict[str, Any] = config.model_extra or {}
        variant = next(filter(extra.get, _VARIANTS), None)
        if variant or config.peft_type != "LORA":
            raise UsageError(
                f"{path} uses {variant or config.peft_type}. Only plain LoRA is served."
            )
        return cls(path, config.base_model_name_or_path or "", config.lora_alpha, config.use_rslora)

    @property
    def weights(self) -> Path:
        return self.path / WEIGHTS

    def scale(self, rank: int) -> float:
        return self.alpha / (math.sqrt(rank) if self.is_rank_stabilised else rank)
