"""An adapter's own copy, which nothing overwrites while a server may load it again."""

import hashlib
import json
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from keryx.contracts.errors import KeryxError, UsageError

_FILES = ("adapter_config.json", "adapter_model.safetensors")


def name_of(adapter: Path, route: str) -> str:
    """Other weights get another name, so no cache can take one adapter's reply for another's."""
    digest = hashlib.sha256(route.encode())
    for file in (adapter / name for name in _FILES):
        try:
            with file.open("rb") as content:
                digest.update(hashlib.file_digest(content, "sha256").digest())
        except OSError as error:
            raise UsageError(
                f"{adapter} is not an adapter's folder, as `keryx train` writes: "
                f"{file.name}: {error.strerror}."
            ) from None
    return f"{as_file_name(route)}-{digest.hexdigest()[:12]}"


def training_of(adapter: Path) -> dict[str, Any] | None:
    """What `keryx train` reported, if the adapter is its work."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        result = json.loads((adapter / "training.json").read_bytes())["result"]
        if all(isinstance(result[name], float | None) for name in ("loss_before", "loss_after")):
            return dict(result)
    return None


def as_file_name(route: str) -> str:
    return re.sub(r"[^\w.-]", "-", route, flags=re.ASCII)[-100:].lstrip(".-") or "model"


def shelve(adapter: Path, place: Path) -> None:
    """All at once. The server may run as another user."""
    try:
        place.parent.mkdir(parents=True, exist_ok=True)
        if not all((place / name).is_file() for name in _FILES):
            with tempfile.TemporaryDirectory(dir=place.parent, prefix=".") as scratch:
                (copy := Path(scratch, "copy")).mkdir()
                for name in _FILES:
                    shutil.copyfile(adapter / name, copy / name)
                shutil.rmtree(place, ignore_errors=True)
                copy.rename(place)
    except OSError as error:
        raise KeryxError(f"Cannot copy the adapter to {place}: {error.strerror}.") from None
