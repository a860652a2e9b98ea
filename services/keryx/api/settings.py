"""`KERYX_API_*`. docs/api.md lists them."""

import re

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import SettingsConfigDict

from keryx.settings import PartSettings

USUAL_PORT = 8300


class ApiSettings(PartSettings):
    model_config = SettingsConfigDict(env_prefix="KERYX_API_", env_ignore_empty=True, frozen=True)

    token: SecretStr | None = Field(None, description="What callers send as their bearer token.")
    hosts: str = Field("", description="The names that it answers to beside loopback's.")
    trace_url: str | None = Field(None, description="A trace's address, with {trace_id} in it.")
    url: str | None = Field(None, pattern=r"^https?://\S+$", description="For `keryx doctor`.")

    @field_validator("token")
    @classmethod
    def _is_long_and_fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        if token is None:
            return None
        text = token.get_secret_value().strip()  # a secret made from a file ends in a newline
        if not re.fullmatch(r"[!-~]{16,}", text):
            raise ValueError("give 16 or more ASCII characters and no space")
        return SecretStr(text)

    @field_validator("hosts")
    @classmethod
    def _are_bare_names(cls, hosts: str) -> str:
        if not re.fullmatch(r"[\w.,\s-]*", hosts):
            raise ValueError("give names with no scheme or port, such as keryx.example.com")
        return hosts

    @field_validator("trace_url")
    @classmethod
    def _has_a_place_for_the_id(cls, url: str | None) -> str | None:
        if url and not re.fullmatch(r"https?://\S+\{trace_id\}\S*", url):
            raise ValueError("give a URL like http://127.0.0.1:16686/trace/{trace_id}")
        return url

    @property
    def host_names(self) -> set[str]:
        return set(self.hosts.lower().replace(",", " ").split())
