"""The flags of `serve`."""

import os
import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from puelvis.core.errors import InputError
from puelvis.core.network import host_name, is_loopback
from puelvis.core.settings import Config, as_list
from puelvis.io.files import optional_path


def _host(given: str) -> str:
    if not re.fullmatch(r"\*|[\w.:-]+", name := host_name(given), re.ASCII) or "/" in given:
        raise InputError(f"--allow-host {given}: give a name such as covers.example, or * for any.")
    return name


def _origin(given: str) -> str:
    """Spell it as a browser does, which is all that will ever be compared."""
    origin = re.sub(r"^(https://.*):443$|^(http://.*):80$", r"\1\2", given.lower().rstrip("/"))
    if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/?#*\s]+", origin):
        raise InputError(
            f"--allow-origin {given}: name a site without a path, such as https://shop.example, "
            "or * for all."
        )
    return origin


OptionalPath = Annotated[Path | None, BeforeValidator(optional_path)]
Hosts = Annotated[list[Annotated[str, AfterValidator(_host)]], BeforeValidator(as_list)]
Origins = Annotated[list[Annotated[str, AfterValidator(_origin)]], BeforeValidator(as_list)]


class ServerOptions(Config):
    """What a server is told. All its parts receive this."""

    model: str
    host: str = Field(
        "127.0.0.1",
        description="The address to listen on. Any but this machine's own needs a token or "
        "--allow-host.",
    )
    port: int = Field(8000, description="The port to listen on.")
    workers: int = Field(1, ge=1, description="Processes, which share one copy of the model.")
    token: str | None = Field(
        default_factory=lambda: os.environ.get("PUELVIS_TOKEN"),
        description="The bearer token that callers must send; PUELVIS_TOKEN by default.",
    )
    photos: OptionalPath = Field(None, description="Where the photos' paths start, if they moved.")
    weights: OptionalPath = Field(None, description="A local copy of the encoder's weights.")
    log: OptionalPath = Field(None, description="A folder to record first picks and clicks in.")
    log_days: float | None = Field(None, gt=0, description="Delete what is older from the log.")
    allow_origin: Origins = Field(
        [], description="A site whose pages may call the server, such as https://shop.example."
    )
    allow_host: Hosts = Field(
        [],
        description="Serve other machines without a token, under this host name or * for any. "
        "Whoever reaches the port can then list every user and their photos.",
    )
    choices: OptionalPath = Field(
        None,
        description="Where /review keeps the editors' choices (.parquet). By default in the "
        "model's folder, or under mlruns/ for a registered model.",
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.photos and not self.photos.is_dir():
            raise InputError(f"--photos {self.photos} is not a folder.")
        if self.log_days and not self.log:
            raise InputError("--log-days needs --log.")
        if not (self.token or self.allow_host or is_loopback(self.host)):
            raise InputError(
                f"At {self.host or 'every address'}, anyone could list every user and their "
                "photos. Set PUELVIS_TOKEN, or on a network that you trust, give the server's name "
                "as --allow-host."
            )
        return self
