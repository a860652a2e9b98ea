"""Which model to serve, and where its converted file lives."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from keryx.contracts.errors import UsageError

CONTEXT_TOKENS = 8192
DEFAULT_REPOSITORY = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


@dataclass(frozen=True)
class ModelSource:
    name: str
    gguf: Path
    repository: str | None

    @classmethod
    def configured(cls) -> "ModelSource":
        choice = os.environ.get("KERYX_EMBEDDED_MODEL") or DEFAULT_REPOSITORY
        if choice.endswith(".gguf"):
            path = Path(choice).expanduser().absolute()
            if not path.is_file():
                raise UsageError(f"KERYX_EMBEDDED_MODEL: there is no file {path}.")
            return cls(re.sub(r"[^\w.-]", "-", path.stem, flags=re.ASCII), path, None)
        if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", choice, flags=re.ASCII):
            raise UsageError(
                f"KERYX_EMBEDDED_MODEL: {choice!r} is neither a .gguf file nor a repository "
                f"such as {DEFAULT_REPOSITORY}."
            )
        file_name = f"{choice.replace('/', '--')}.Q8_0.gguf"
        return cls(choice.split("/")[1], user_cache_path("keryx") / "models" / file_name, choice)

    @property
    def is_ready(self) -> bool:
        return self.repository is None or self.gguf.exists()

    def sibling(self, suffix: str) -> Path:
        return self.gguf.with_suffix(suffix)
