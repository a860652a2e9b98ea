"""gateway.toml, and the gateway's own variables."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError, field_validator
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, SettingsConfigDict

from keryx.contracts.errors import UsageError, did_you_mean
from keryx.redaction import register_secret

EMBEDDED = "embedded"
_LARGEST_FILE = 2**20
_NAME = re.compile(r"\w[\w.:/@+-]{0,127}", re.ASCII)
_SENDABLE_KEY = re.compile(r"[!-~]+")
# What other gateways call these, which is too far from our names for a spelling hint.
_ELSEWHERE = {
    "api_base": "url",
    "base_url": "url",
    "api_key": "key_env",
    "key": "key_env",
    "context": "max_model_len",
    "context_length": "max_model_len",
    "context_window": "max_model_len",
    "cache": "cache_seconds",
    "ttl": "cache_seconds",
    "price": "usd_per_million",
}

_Count = Annotated[int, Field(gt=0, le=10**12)]
_Seconds = Annotated[float, Field(gt=0, le=86_400)]


class GatewaySettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="KERYX_GATEWAY_", env_ignore_empty=True)

    config: Path | None = None
    keys: SecretStr | None = None

    def caller_keys(self) -> list[str]:
        if self.keys is None:
            return []
        keys = [key for part in self.keys.get_secret_value().split(",") if (key := part.strip())]
        if not keys or not all(map(_SENDABLE_KEY.fullmatch, keys)):
            raise UsageError(
                "KERYX_GATEWAY_KEYS: give keys of printable ASCII, with commas between them."
            )
        for key in keys:
            register_secret(key)
        return keys


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class Price(_Table):
    input: float = Field(ge=0)
    output: float = Field(ge=0)

    def of(self, input_tokens: float, output_tokens: float) -> float:
        return (input_tokens * self.input + output_tokens * self.output) / 1e6


class RouteConfig(_Table):
    url: str
    model: str | None = Field(None, min_length=1)
    key_env: str | None = None
    rpm: _Count | None = None
    tpm: _Count | None = None
    fallback: list[str] = []
    cache_seconds: float = Field(0, ge=0, le=366 * 86_400)
    usd_per_million: Price | None = None
    max_model_len: _Count | None = None
    max_tokens: _Count | None = None
    tools: bool = True
    timeout_seconds: _Seconds = 120
    connect_seconds: _Seconds = 5
    breaker_failures: _Count = 5
    breaker_seconds: _Seconds = 5
    _is_embedded: bool = False  # outlasts the copy that is given the embedded server's address

    def model_post_init(self, _: object, /) -> None:
        self._is_embedded = self.url == EMBEDDED

    @property
    def is_embedded(self) -> bool:
        return self._is_embedded

    @field_validator("url")
    @classmethod
    def _is_a_base_url(cls, url: str) -> str:
        if url == EMBEDDED:
            return url
        parts = urlsplit(url)
        is_http = re.fullmatch(r"https?://[^\s\x00-\x1f]+", url)
        if not (is_http and parts.hostname) or parts.port == 0:  # reading the port checks it
            raise ValueError(f'give a base URL such as "http://vllm:8000/v1", or "{EMBEDDED}"')
        if parts.username is not None:
            raise ValueError("it may not hold a user or password; name a variable in key_env")
        if parts.path.rstrip("/").endswith("/chat/completions"):
            raise ValueError("leave /chat/completions off")
        return url

    @field_validator("key_env")
    @classmethod
    def _names_a_variable(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError("give the name of an environment variable, not the key or $NAME")
        return name

    def provider_key(self) -> str:
        return os.environ.get(self.key_env, "").strip() if self.key_env else ""


class _File(_Table):
    models: dict[str, RouteConfig] = Field(min_length=1)


def find_config(given: Path | None, settings: GatewaySettings) -> Path | None:
    usual = Path("gateway.toml")
    return given or settings.config or (usual if usual.exists() else None)


def load_config(path: Path) -> dict[str, RouteConfig]:
    """The routes by name, in the file's order. Every provider key that they name is set."""
    text = _read(path)
    try:
        routes = _File.model_validate(tomllib.loads(text)).models
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None
    except ValidationError as error:
        # A mistyped key is also a missing one, and the mistyped one says more.
        problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        raise _refusal(path, text, problem["loc"], _in_words(problem)) from None
    for name, route in routes.items():
        if problem_with := _problem_with(name, route, routes):
            place, words = problem_with
            raise _refusal(path, text, ("models", name, *place), words)
    return routes


def _read(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8. Save it as that.") from None
    if len(text) > _LARGEST_FILE:
        raise UsageError(f"{path} is larger than 1 MB.")
    return text


def _problem_with(
    name: str, route: RouteConfig, routes: dict[str, RouteConfig]
) -> tuple[list[str], str] | None:
    if not _NAME.fullmatch(name):
        return [], "a name has at most 128 letters, digits and signs among _ . : / @ + -."
    for other in route.fallback:
        if other == name:
            return ["fallback"], "a model cannot fall back on itself."
        if other not in routes:
            return ["fallback"], f"there is no model {other!r}.{did_you_mean(other, routes)}"
    if route.key_env and not route.provider_key():
        # Some keys look like names, and must not be repeated.
        shown = route.key_env if route.key_env.isupper() else "the variable that it names"
        return ["key_env"], f"{shown} is not set. Set it to the provider's key."
    if route.key_env and not _SENDABLE_KEY.fullmatch(route.provider_key()):
        return ["key_env"], f"{route.key_env} holds characters that cannot be sent."
    return None


def _in_words(problem: ErrorDetails) -> str:
    place = problem["loc"]
    if problem["type"] == "extra_forbidden":
        key = str(place[-1])
        known = {1: _File.model_fields, 3: RouteConfig.model_fields}.get(
            len(place), Price.model_fields
        )
        meant = _ELSEWHERE.get(key, key) if len(place) == 3 else key
        hint = did_you_mean(meant.lower(), known)
        if not hint and len(place) == 3 and isinstance(problem["input"], dict):
            hint = f' A name with a dot needs quotes: [models."{place[1]}.{key}"].'
        return f"there is no such key.{hint or ' Keys: ' + ', '.join(known) + '.'}"
    if place == ("models",):
        return "give at least one table such as [models.inner]."
    if problem["type"] == "missing":
        return "it is required."
    if problem["type"] == "model_type":
        shape = "{ input = 0.9, output = 0.9 }" if len(place) == 3 else "[models.inner]"
        return f"it should be a table, such as {shape}."
    words = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"{words}."


def _refusal(path: Path, text: str, place: Any, words: str) -> UsageError:
    keys = [key for key in place if isinstance(key, str)]
    line = _line_of(text, keys)
    return UsageError(f"{path}{f', line {line}' if line else ''}: {'.'.join(keys)}: {words}")


def _line_of(text: str, keys: list[str]) -> int | None:
    """The line that sets these keys, or else the most of them. tomllib keeps no positions."""
    wanted, table = ".".join(keys) + ".", ""
    best: tuple[int, int | None] = (0, None)
    for number, line in enumerate(text.split("\n"), 1):
        bare = re.sub(r"""[\s"']""", "", line)
        if header := re.match(r"\[+([^]]+)\]", bare):
            here = table = f"{header[1]}."
        else:
            here = f"{table}{bare.partition('=')[0]}."
        if wanted.startswith(here) or here.startswith(wanted):
            shared = min(len(here), len(wanted))
            best = (shared, number) if shared > best[0] else best
    return best[1]
