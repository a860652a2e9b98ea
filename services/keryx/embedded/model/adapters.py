"""The embedded model and its LoRA adapters, by name. Loaded ones are remembered in the home.

Each adapter has a llama.cpp of its own, which maps the same file of weights. One server could
hold them all, but it takes adapters only as it starts, and reuses cached prompts across them.
"""

import asyncio
import re
import secrets
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from keryx.contracts.errors import KeryxError, NotFoundError, UsageError
from keryx.embedded.files import write_private
from keryx.embedded.home import Home
from keryx.embedded.model.on_demand import ModelOnDemand
from keryx.embedded.model.peft_folder import PeftFolder

_NAME = re.compile(r"\w[\w.:@+/=-]{0,199}", re.ASCII)
_KEPT_RUNNING = 2  # the one in service and its challenger; each has a context's worth of memory


class _Entry(BaseModel):
    root: str  # the PEFT folder, which may since have gone
    file: str


class _Register(BaseModel):
    loaded: dict[str, _Entry] = {}
    # Any other name gets the base model. These must not, or it would pass for the adapter.
    unloaded: set[str] = set()


class Adapters:
    def __init__(self, base: ModelOnDemand, home: Home) -> None:
        self.base = base
        self._folder = home.loras / base.source.name
        self._register_file = self._folder / "adapters.json"
        self._register = _Register()
        with suppress(FileNotFoundError):
            try:
                self._register = _Register.model_validate_json(self._register_file.read_bytes())
            except ValueError:
                raise KeryxError(f"{self._register_file} is damaged. Delete it.") from None
        self._on_trial: dict[str, _Entry] = {}  # KERYX_EMBEDDED_ADAPTER's, once it is converted
        self._servers: dict[str, ModelOnDemand] = {}  # by file, the last used last
        self._calls: Counter[str] = Counter()  # in flight, by file
        self._changing = asyncio.Lock()
        self._tidy()

    def listing(self) -> list[dict[str, Any]]:
        source = self.base.source
        roots = {name: entry.root for name, entry in self._register.loaded.items()}
        if source.adapter:
            roots[source.default_name] = str(source.adapter.path)
        card = {"object": "model", "created": 0, "owned_by": "keryx"}
        card["embedded"] = True  # scoring does not trust such a judge
        return [{"id": source.name, **card}] + [
            {"id": name, **card, "root": root, "parent": source.name}
            for name, root in roots.items()
        ]

    async def load(self, name: str, path: str, *, in_place: bool = False) -> None:
        source = self.base.source
        if not _NAME.fullmatch(name):
            raise UsageError("'lora_name' takes up to 200 letters, digits and signs of _.:@+/=-")
        if name in (source.name, source.default_name):
            raise UsageError(f"The lora adapter name '{name}' is that of the embedded model.")
        async with self._changing:
            if name in self._register.loaded and not in_place:
                raise UsageError(
                    f"The lora adapter '{name}' has already been loaded. "
                    "Unload it first, or set 'load_inplace' to true."
                )
            adapter = PeftFolder.read(Path(path).absolute())
            source.check_fits(adapter)
            loaded = self._register.loaded | {name: await self._converted(adapter)}
            self._remember(_Register(loaded=loaded, unloaded=self._register.unloaded - {name}))

    async def unload(self, name: str) -> None:
        """Calls in flight go on."""
        async with self._changing:
            if name not in self._register.loaded:
                raise NotFoundError(f"The lora adapter '{name}' cannot be found.")
            loaded = {n: entry for n, entry in self._register.loaded.items() if n != name}
            self._remember(_Register(loaded=loaded, unloaded=self._register.unloaded | {name}))

    @asynccontextmanager
    async def port_for(self, name: str) -> AsyncIterator[int]:
        """The port of the llama.cpp that answers to this name, which runs until the block ends."""
        await self.base.wait_for_file()
        entry = await self._entry(name)
        if entry is None:
            yield await self.base.port()
            return
        server = self._servers.pop(entry.file, None)
        self._servers[entry.file] = server or self.base.adapted(name, self._folder / entry.file)
        self._calls[entry.file] += 1
        try:
            self._stop_spare_servers()
            yield await self._servers[entry.file].port()
        finally:
            self._calls[entry.file] -= 1
            self._stop_spare_servers()

    def stop(self) -> None:
        for server in (self.base, *self._servers.values()):
            server.stop()

    async def _entry(self, name: str) -> _Entry | None:
        source = self.base.source
        if source.adapter and name == source.default_name:
            if not self._on_trial:
                async with self._changing:
                    if not self._on_trial:
                        self._on_trial[name] = await self._converted(source.adapter)
            return self._on_trial[name]
        if name in self._register.unloaded:
            raise NotFoundError(f"The model `{name}` does not exist: that adapter was unloaded.")
        return self._register.loaded.get(name)

    async def _converted(self, adapter: PeftFolder) -> _Entry:
        await self.base.wait_for_file()
        entry = _Entry(root=str(adapter.path), file=f"{secrets.token_hex(8)}.gguf")

        def convert() -> None:
            from keryx.embedded.model.convert_lora import convert_lora  # numpy loads slowly.

            self._folder.parent.mkdir(mode=0o700, exist_ok=True)
            self._folder.mkdir(exist_ok=True)
            write_private(self._folder / ".gitignore", "*\n")  # The home's may be older than this.
            convert_lora(adapter, self.base.source.gguf, self._folder / entry.file)

        try:
            await asyncio.to_thread(convert)
        except (OSError, ValueError, LookupError) as error:  # a full disk, or a damaged base
            raise KeryxError(f"{adapter.path} could not be converted ({error}).") from error
        return entry

    def _remember(self, register: _Register) -> None:
        try:
            write_private(self._register_file, register.model_dump_json())
        except OSError as error:
            raise KeryxError(
                f"{self._register_file} cannot be written: {error.strerror}."
            ) from None
        self._register = register
        self._tidy()

    def _files_in_service(self) -> set[str]:
        return {entry.file for entry in (self._register.loaded | self._on_trial).values()}

    def _stop_spare_servers(self) -> None:
        in_service = self._files_in_service()
        kept = [file for file in self._servers if file in in_service][-_KEPT_RUNNING:]
        for file in [f for f in self._servers if f not in kept and not self._calls[f]]:
            self._servers.pop(file).stop()

    def _tidy(self) -> None:
        """Never while a conversion is writing its file."""
        self._stop_spare_servers()
        needed = self._files_in_service() | self._servers.keys()
        for file in self._folder.glob("*.gguf"):
            if file.name not in needed:
                file.unlink(missing_ok=True)
