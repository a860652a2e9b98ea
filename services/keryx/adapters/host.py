"""A model server's list of models, and vLLM's routes for loading and unloading adapters."""

import asyncio
import time
from collections.abc import Collection
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit, urlunsplit

from keryx.adapters import GATEWAY_HEADER
from keryx.contracts.encoding import clip
from keryx.contracts.errors import RefusedError, UnreachableError
from keryx.redaction import redact, register_secret
from keryx.store.adapters import Adapter

_LISTING_SECONDS = 10
_LOADING_SECONDS = 300
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_HOW_TO_ALLOW = "vLLM needs --enable-lora and VLLM_ALLOW_RUNTIME_LORA_UPDATING=True."


class Listing(NamedTuple):
    entries: dict[str, dict[str, Any]]
    is_gateway: bool


class Host:
    """Raises UnreachableError for trouble that may pass, and RefusedError for the rest."""

    def __init__(self, url: str, key: str) -> None:
        self._url = urlsplit(url)
        self._key = key
        register_secret(key)

    async def listing(self) -> Listing:
        response = await self._ask("GET", "models", _LISTING_SECONDS)
        found = self._json(response, "list its models")
        entries = found.get("data") if isinstance(found, dict) else found
        named = (e for e in entries if isinstance(e, dict)) if isinstance(entries, list) else ()
        return Listing({str(e.get("id")): e for e in named}, GATEWAY_HEADER in response.headers)

    async def load(self, adapter: Adapter) -> None:
        body = {"lora_name": adapter.name, "lora_path": adapter.path}
        deadline = time.monotonic() + _LOADING_SECONDS
        while True:
            response = await self._ask("POST", "load_lora_adapter", _LOADING_SECONDS, body)
            if "model_loading" not in response.text or time.monotonic() > deadline:
                break
            await asyncio.sleep(1)  # the embedded server is still fetching its model
        # Another replica may have been quicker, which vLLM answers with a 400.
        if response.is_success or adapter.name in (await self.listing()).entries:
            return
        advice = f"It must be able to read that folder. {_HOW_TO_ALLOW}"
        raise RefusedError(f"{self._failed(response, f'load {adapter.path}')} {advice}")

    async def settle(self, wanted: Collection[Adapter], spent: Collection[str]) -> None:
        """Unloads first, since a server may hold only so many."""
        listed = (await self.listing()).entries
        for name in listed.keys() & spent:
            response = await self._ask(
                "POST", "unload_lora_adapter", _LOADING_SECONDS, {"lora_name": name}
            )
            if not response.is_success and name in (await self.listing()).entries:
                raise RefusedError(self._failed(response, f"unload {name}"))
        for adapter in wanted:
            if adapter.name not in listed:
                await self.load(adapter)

    async def of_gateway(self, route: str, *, settle: bool) -> dict[str, Any]:
        """What a gateway says of a route's server, after it has done `settle` there if asked."""
        path = f"adapters/{quote(route, safe='')}"
        response = await self._ask("POST" if settle else "GET", path, 2 * _LOADING_SECONDS)
        status: dict[str, Any] = self._json(response, f"serve the adapters of {route!r}")
        return status

    async def _ask(self, method: str, path: str, seconds: float, body: Any = None) -> Any:
        import httpx  # which a fleet with no adapters need not load

        url = urlunsplit(self._url._replace(path=f"{self._url.path.rstrip('/')}/{path}"))
        is_remote = self._url.hostname not in _LOOPBACK
        try:
            async with httpx.AsyncClient(
                headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
                timeout=httpx.Timeout(seconds, connect=_LISTING_SECONDS),
                trust_env=is_remote,
                verify=is_remote or self._url.scheme == "https",  # certificates are slow to read
            ) as client:
                return await client.request(method, url, json=body)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = str(error) or type(error).__name__
            raise UnreachableError(self._says(f"cannot be reached ({cause}).")) from None

    def _json(self, response: Any, task: str) -> Any:
        try:
            if response.is_success:
                return response.json()
        except ValueError:
            pass
        raise UnreachableError(self._failed(response, task))

    def _failed(self, response: Any, task: str) -> str:
        try:
            said = response.json()
        except ValueError:
            said = response.text
        while isinstance(said, dict) and (inner := said.get("error") or said.get("message")):
            said = inner
        words = clip(redact(str(said)), 600).rstrip(".")
        if response.status_code in (401, 403):  # its words may quote a part of the key
            words = "the key is wrong"
        return self._says(f"did not {task}. It answered {response.status_code}: {words}.")

    def _says(self, what: str) -> str:
        place = urlunsplit(self._url._replace(query=""))
        line = " ".join(f"The model server at {place} {what}".split())
        return redact("".join(filter(str.isprintable, line)))
