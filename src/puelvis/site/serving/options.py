"""The parameters of `serve`, as the one object that the server's parts receive."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ServerOptions:
    """`puelvis.serve` describes and checks each of these."""

    model: str
    host: str = "127.0.0.1"
    port: int = 0
    workers: int = 1
    token: str | None = None
    photos: Path | None = None
    weights: Path | None = None
    log: Path | None = None
    log_days: float | None = None
    allow_origin: tuple[str, ...] = ()
    allow_host: tuple[str, ...] = ()
    choices: Path | None = None
