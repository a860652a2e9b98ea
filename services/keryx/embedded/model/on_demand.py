"""Fetches and loads the model, in child processes, when it is first asked for."""

import asyncio
import os
import subprocess
import time
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from keryx.contracts.errors import KeryxError
from keryx.embedded import processes
from keryx.embedded.files import open_private
from keryx.embedded.home import Home
from keryx.embedded.model.source import ModelSource

# Longer than the `Retry-After` of callers that were told to wait, so that each learns of it.
_FAILURE_STANDS_SECONDS = 15
# A hub that refuses at once is reported in the first reply.
_FIRST_REPLY_SECONDS = 1
# Threads meet many times per token. If they spin meanwhile, one that shares its core stalls all.
_WAIT_ASLEEP = {"OMP_WAIT_POLICY": "PASSIVE"}


class StillPreparingError(KeryxError):
    """The model is being downloaded or converted."""


class ModelOnDemand:
    def __init__(self, source: ModelSource, key: str, home: Home, lora: Path | None = None) -> None:
        self.source = source
        self.key = key
        self._home = home
        self._lora = [str(lora)] if lora else []
        self._log = home.log("model")
        self._process: processes.Process | None = None
        self._fetching: asyncio.Task[None] | None = None
        self._loading: asyncio.Task[int] | None = None
        self._failure = ""
        self._failed_at = 0.0

    def adapted(self, name: str, lora: Path) -> "ModelOnDemand":
        """Another server of the same file, with a GGUF LoRA applied."""
        return ModelOnDemand(replace(self.source, name=name), self.key, self._home, lora)

    async def wait_for_file(self) -> None:
        """Sets off its download if need be, and raises StillPreparingError meanwhile."""
        if not self.source.is_ready or (self._fetching and not self._fetching.done()):
            await self._ask_for_file()
            self._raise_recent_failure()

    async def port(self) -> int:
        """llama.cpp's port. Waits while it loads, but not for a download."""
        await self.wait_for_file()
        self._raise_recent_failure()
        if self._loading is None or (self._loading.done() and not self._is_alive()):
            self._loading = asyncio.create_task(self._load())
        return await asyncio.shield(self._loading)

    def stop(self) -> None:
        if self._process:
            processes.stop(self._process)

    async def _ask_for_file(self) -> None:
        self._raise_recent_failure()
        if self._fetching is None or self._fetching.done():
            self.stop()
            self._fetching = asyncio.create_task(self._fetch())
        await asyncio.wait([self._fetching], timeout=_FIRST_REPLY_SECONDS)
        if not self._fetching.done():
            raise StillPreparingError(f"The model {self.source.name} is being prepared, once.")

    async def _fetch(self) -> None:
        self._home.model_wanted.touch()
        try:
            complaint = await self._run("prepare")
        finally:
            self._home.model_wanted.unlink(missing_ok=True)
        if not self.source.is_ready:
            what = f"The model {self.source.name} cannot be prepared"
            self._fail(complaint or str(processes.failure(what, self._log)))

    async def _load(self) -> int:
        address = await self._run("llama", str(self.source.gguf), self.source.name, *self._lora)
        if port := urlsplit(address).port:
            return port
        self.stop()
        files = " with ".join([str(self.source.gguf), *self._lora])
        self._fail(f"llama.cpp could not load {files}. See {self._log}.")
        raise KeryxError(self._failure)

    async def _run(self, module: str, *arguments: str) -> str:
        """Starts the module, and returns the first line that it prints, if any."""
        with open_private(self._log) as log:
            self._process = processes.spawn(
                processes.python_module(f"keryx.embedded.model.{module}", *arguments),
                env=_WAIT_ASLEEP | os.environ | {"KERYX_MODEL_KEY": self.key},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        process = self._process

        def first_line() -> str:
            assert process.stdout
            with process.stdout as output:
                line: str = output.readline().decode().strip()
            if module == "prepare":
                process.wait()
            return line

        return await asyncio.to_thread(first_line)

    def _is_alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def _fail(self, message: str) -> None:
        self._failure, self._failed_at = message, time.monotonic()

    def _raise_recent_failure(self) -> None:
        if self._failure and time.monotonic() - self._failed_at < _FAILURE_STANDS_SECONDS:
            raise KeryxError(self._failure)
