"""`KERYX_EMBEDDING_*`: where vectors come from."""

from pydantic import Field, SecretStr
from pydantic_settings import SettingsConfigDict

from keryx.settings import PartSettings


class EmbeddingSettings(PartSettings):
    model_config = SettingsConfigDict(
        env_prefix="KERYX_EMBEDDING_", env_ignore_empty=True, frozen=True, str_strip_whitespace=True
    )

    model: str | None = Field(None, description="A local folder, or with a URL the model's name.")
    url: str | None = Field(
        None, pattern=r"^https?://\S+$", description="An OpenAI-compatible base URL."
    )
    key: SecretStr | None = None
