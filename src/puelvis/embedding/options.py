"""The flags of `embed`."""

from pydantic import Field

from puelvis.core.section import Section


class Downloading(Section):
    """Limits on fetching photos that are URLs."""

    connections: int = Field(32, ge=1, le=512, description="Downloads at once.")
    per_host: int = Field(8, ge=1, description="Downloads at once from one host.")
    timeout: float = Field(30, gt=0, description="Seconds to connect, and for a photo to arrive.")
    retries: int = Field(3, ge=0, le=10, description="Further tries after a time-out, 429 or 5xx.")
    max_mb: float = Field(50, gt=0, description="The largest download.")
    cache_mb: float = Field(1024, ge=0, description="Size of the cache of downloads.")
