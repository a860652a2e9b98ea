"""`KERYX_MEMORY_*`: how alike two texts must be. The defaults suit the default embedding model."""

from pydantic import Field
from pydantic_settings import SettingsConfigDict

from keryx.settings import PartSettings


class MemorySettings(PartSettings):
    model_config = SettingsConfigDict(
        env_prefix="KERYX_MEMORY_", env_ignore_empty=True, frozen=True
    )

    min_similarity: float = Field(0.35, ge=0, le=1, description="The cosine that is relevant.")
    merge_similarity: float = Field(0.8, ge=0, le=1, description="The cosine of near-duplicates.")
