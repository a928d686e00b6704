"""The flags of `embed`."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from puelvis.core.settings import Config


class Embedding(Config):
    """Which photos to encode, and with what."""

    encoder: str | None = Field(
        None,
        description="siglip2 (knows words), fast (for small machines), paper, accurate, siglip, or "
        "a timm model. Default: the dataset's own, or siglip2.",
    )
    weights: Path | None = Field(None, description="A file or folder of the encoder's weights.")
    sample_users: int | None = Field(None, ge=1, description="Embed only this many users' photos.")
    batch_size: int = Field(32, ge=1, description="Photos that the encoder takes at once.")
    replace: bool = Field(False, description="Compute all vectors anew, keeping the old files.")
    accelerator: Literal["auto", "cpu", "cuda"] = Field(
        "auto", description="A GPU where there is one. `siglip2` and `fast` always take the CPU."
    )


class Downloading(Config):
    """Limits on fetching photos that are URLs."""

    connections: int = Field(32, ge=1, le=512, description="Downloads at once.")
    per_host: int = Field(8, ge=1, description="Downloads at once from one host.")
    timeout: float = Field(30, gt=0, description="Seconds for one try at a photo, all in all.")
    retries: int = Field(3, ge=0, le=10, description="Further tries after a time-out, 429 or 5xx.")
    max_mb: float = Field(50, gt=0, description="The largest download.")
    cache_mb: float = Field(1024, ge=0, description="Size of the cache of downloads.")
