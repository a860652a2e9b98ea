"""The `KERYX_MONITOR_*` variables. docs/monitor.md lists them."""

import math

import httpx
from pydantic import Field, SecretStr, ValidationInfo, field_validator
from pydantic_settings import SettingsConfigDict

from keryx.settings import PartSettings

_SLICES_IN_A_WINDOW = 30
_FEWEST_WINDOWS = 4  # spend is judged in the later half of the history, against what came before
_MOST_WINDOWS = 3600


class MonitorSettings(PartSettings):
    model_config = SettingsConfigDict(
        env_prefix="KERYX_MONITOR_", env_ignore_empty=True, frozen=True, allow_inf_nan=False
    )

    window_seconds: int = Field(300, ge=1, le=21_600)
    history_seconds: int = Field(3600, le=86_400)
    failing_jobs: int = Field(10, ge=1, le=1000)
    failing_share: float = Field(0.25, ge=0, le=1)
    finding_jobs: int = Field(10, ge=1, le=1000)
    surge_factor: float = Field(3, gt=1)
    surge_tokens: int = Field(1_000_000, ge=1)
    surge_usd: float = Field(10, gt=0)
    webhook: SecretStr | None = None
    webhook_secret: SecretStr | None = None

    @field_validator("history_seconds")
    @classmethod
    def _fits_the_window(cls, seconds: int, info: ValidationInfo) -> int:
        window = info.data.get("window_seconds")
        if window and not _FEWEST_WINDOWS * window <= seconds <= _MOST_WINDOWS * window:
            raise ValueError(
                f"must be {_FEWEST_WINDOWS} to {_MOST_WINDOWS:,} times "
                f"KERYX_MONITOR_WINDOW_SECONDS, which is {window}"
            )
        return seconds

    @field_validator("webhook")
    @classmethod
    def _is_a_web_address(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret and not _is_web_address(secret.get_secret_value()):
            raise ValueError("give a URL that starts with http:// or https://")
        return secret

    @property
    def slice_seconds(self) -> int:
        """A window slides by this much."""
        return math.ceil(self.window_seconds / _SLICES_IN_A_WINDOW)


def _is_web_address(text: str) -> bool:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        return False
    return url.scheme in ("http", "https") and bool(url.host) and (url.port or 0) < 2**16
