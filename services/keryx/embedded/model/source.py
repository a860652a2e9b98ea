"""Which model to serve, and where its converted file lives."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from platformdirs import user_cache_path

from keryx.contracts.errors import KeryxError, UsageError
from keryx.embedded.model.peft_folder import PeftFolder

CONTEXT_TOKENS = 8192
DEFAULT_REPOSITORY = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


@dataclass(frozen=True)
class ModelSource:
    name: str
    gguf: Path
    repository: str | None
    adapter: PeftFolder | None = None  # answers in the model's place, for as long as the stack runs

    @classmethod
    def configured(cls) -> "ModelSource":
        choice = os.environ.get("KERYX_EMBEDDED_MODEL")
        if not (folder := os.environ.get("KERYX_EMBEDDED_ADAPTER")):
            return cls._of(choice or DEFAULT_REPOSITORY)
        try:
            adapter = PeftFolder.read(Path(folder).expanduser().resolve())
        except KeryxError as error:
            raise UsageError(f"KERYX_EMBEDDED_ADAPTER: {error}") from None
        its_base = adapter.base if _REPOSITORY.fullmatch(adapter.base) else DEFAULT_REPOSITORY
        source = replace(cls._of(choice or its_base), adapter=adapter)
        source.check_fits(adapter)
        return source

    @classmethod
    def _of(cls, choice: str) -> "ModelSource":
        if choice.endswith(".gguf"):
            path = Path(choice).expanduser().absolute()
            if not path.is_file():
                raise UsageError(f"KERYX_EMBEDDED_MODEL: there is no file {path}.")
            return cls(_plain(path.stem), path, None)
        if not _REPOSITORY.fullmatch(choice):
            raise UsageError(
                f"KERYX_EMBEDDED_MODEL: {choice!r} is neither a .gguf file nor a repository "
                f"such as {DEFAULT_REPOSITORY}."
            )
        file_name = f"{choice.replace('/', '--')}.Q8_0.gguf"
        return cls(choice.split("/")[1], user_cache_path("keryx") / "models" / file_name, choice)

    @property
    def is_ready(self) -> bool:
        return self.repository is None or self.gguf.exists()

    @property
    def default_name(self) -> str:
        """What jobs ask for unless they choose."""
        return f"{self.name}+{_plain(self.adapter.path.name)}" if self.adapter else self.name

    def check_fits(self, adapter: PeftFolder) -> None:
        """By name, where both have one. Conversion then checks every shape."""
        are_named = self.repository and _REPOSITORY.fullmatch(adapter.base)
        if are_named and adapter.base.split("/")[1].lower() != self.name.lower():
            raise UsageError(
                f"{adapter.path} was trained on {adapter.base}, but the embedded model is "
                f"{self.repository}. KERYX_EMBEDDED_MODEL chooses it."
            )

    def sibling(self, suffix: str) -> Path:
        return self.gguf.with_suffix(suffix)


def _plain(name: str) -> str:
    return re.sub(r"[^\w.-]", "-", name, flags=re.ASCII)
