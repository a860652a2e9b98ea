"""Downloads a model from Hugging Face and leaves only its converted file in keryx's cache."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub.errors import HfHubHTTPError
from rich.filesize import decimal
from tqdm import tqdm

from keryx.contracts.errors import KeryxError
from keryx.embedded.model.convert import check_supported, convert
from keryx.embedded.model.progress import Report
from keryx.embedded.model.source import ModelSource

_WEIGHTS = "model.safetensors"
_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", _WEIGHTS)
_CONNECT_SECONDS = 4
_CONVERTED_SHARE = 0.54  # Q8_0 takes 8.5 bits for each 16.
_ADVICE = "To do without, set KERYX_MODEL_URL to a server, or KERYX_EMBEDDED_MODEL to a .gguf file."


def fetch(source: ModelSource, report: Callable[[Report], None]) -> None:
    """The caller holds the model's lock."""
    assert source.repository
    work = source.sibling(".partial")
    files = _in_users_cache(source.repository)
    sizes = {name: _size(source.repository, name) for name in _FILES if name not in files}
    download_size = sum(sizes.values())
    weights_size = sizes.get(_WEIGHTS) or files[_WEIGHTS].stat().st_size
    kept_size = int(weights_size * _CONVERTED_SHARE)
    origin = f"a {decimal(download_size)} download" if sizes else "in your Hugging Face cache"
    headline = (
        f"Preparing {source.name}, once: {origin}, kept as {decimal(kept_size)} in {work.parent}."
    )

    def counter(phase: str, total: int) -> Callable[[int], None]:
        done = 0

        def advance(amount: int) -> None:
            nonlocal done
            done = max(0, min(total, done + amount))
            report(Report(headline, phase, done, total))

        advance(0)
        return advance

    work.mkdir(exist_ok=True)
    for abandoned in work.rglob("*.incomplete"):  # The hub's client never resumes these.
        abandoned.unlink()
    _check_room(work, download_size + kept_size)
    if sizes:
        advance = counter("Downloading", download_size)
        for name in sizes:
            files[name] = _download(source.repository, name, work, advance)
            if name == "config.json":  # Before the gigabytes.
                check_supported(json.loads(files[name].read_bytes()))
        advance(download_size)
    try:
        advance = counter("Converting", weights_size)
        convert(files, work / "model.gguf", advance)
        advance(weights_size)
    except (KeyError, ValueError) as error:
        shutil.rmtree(work)
        raise KeryxError(f"its files are damaged ({error}).") from error
    (work / "model.gguf").rename(source.gguf)
    shutil.rmtree(work)


def _in_users_cache(repository: str) -> dict[str, Path]:
    found = {name: hub.try_to_load_from_cache(repository, name) for name in _FILES}
    return {name: Path(path) for name, path in found.items() if isinstance(path, str)}


def _size(repository: str, name: str) -> int:
    # A mirror may be given long to answer, but a host that is not there is not waited for.
    timeout: Any = (_CONNECT_SECONDS, hub.constants.HF_HUB_ETAG_TIMEOUT)
    try:
        return hub.get_hf_file_metadata(hub.hf_hub_url(repository, name), timeout=timeout).size or 0
    except Exception as error:
        raise _hub_failure(name, error) from error


def _download(repository: str, name: str, work: Path, advance: Callable[[int], None]) -> Path:
    class Forwarder(tqdm):  # type: ignore[type-arg]
        """The Xet backend counts bytes received and, in bursts, bytes written: the larger shows."""

        def __init__(self, *args: Any, total: int | None = None, **kwargs: Any) -> None:
            super().__init__(total=total, disable=True)
            self._written = self._received = self._shown = 0

        def update(self, n: float | None = 1) -> None:
            self._written += int(n or 0)
            self._show()

        def update_transfer(self, n: float) -> None:
            self._received += int(n)
            self._show()

        def set_transfer_postfix_str(self, text: str, refresh: bool = True) -> None:
            """The hub's note of its speed; our bar works out its own."""

        def _show(self) -> None:
            before, self._shown = self._shown, max(self._written, self._received)
            advance(self._shown - before)

    try:
        return Path(hub.hf_hub_download(repository, name, local_dir=work, tqdm_class=Forwarder))
    except Exception as error:
        raise _hub_failure(name, error) from error


def _hub_failure(name: str, error: Exception) -> KeryxError:
    """The hub's client raises its own errors, its HTTP library's and those of its Xet backend."""
    host = hub.constants.ENDPOINT.rpartition("/")[2].rpartition("@")[2]
    if isinstance(error, HfHubHTTPError):
        reason = f"{host} answered {error.response.status_code} for {name}"
    else:
        detail = str(error).strip().partition("\n")[0].rstrip(".")[:120] or type(error).__name__
        reason = f"{name} could not be downloaded from {host} ({detail})"
    return KeryxError(f"{reason}. {_ADVICE}")


def _check_room(work: Path, needed: int) -> None:
    begun = sum(path.stat().st_size for path in work.rglob("*") if path.is_file())
    free = shutil.disk_usage(work).free + begun
    if free < needed:
        raise KeryxError(f"it needs {decimal(needed)} in {work.parent}; {decimal(free)} is free.")
