"""A timm model that turns pictures into feature vectors."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from puelvis.core.arrays import FloatArray, spans
from puelvis.core.errors import InputError, brief
from puelvis.core.hashing import sha256
from puelvis.io.images import UnreadablePhoto, open_image

_LOCAL = "@"


def encoder_name(name: str, weights: Path | None) -> str:
    """Name local weights by their checksum, since the architecture alone does not identify them."""
    architecture, _, checksum = name.removeprefix("timm/").partition(_LOCAL)
    if weights and not weights.is_file():
        raise InputError(f"--weights {weights} does not exist.")
    found = sha256(weights)[:12] if weights else ""
    if checksum and checksum != found:
        raise InputError(
            f"The encoder {name} has local weights. Name that same file with --weights."
        )
    return f"{architecture}{_LOCAL}{found}" if weights else architecture


class Encoder:
    def __init__(self, name: str, weights: Path | None = None) -> None:
        self.name = encoder_name(name, weights)
        try:
            import timm
        except (ImportError, RuntimeError) as error:
            raise InputError(
                f"Encoding photos needs the extra `photos`: run `make photos` in a clone, or pip "
                f'install ".[photos]". ({brief(error)})'
            ) from error
        architecture = self.name.partition(_LOCAL)[0]
        if ":" not in architecture and not timm.is_model(architecture):
            raise InputError(
                f"timm has no model {architecture!r}. A small one is resnet18.a1_in1k."
            )
        local = (
            {"pretrained_cfg_overlay": {"file": str(weights), "custom_load": False}}
            if weights
            else {}
        )
        try:
            model = timm.create_model(architecture, pretrained=True, num_classes=0, **local)
        except Exception as error:
            raise InputError(
                f"Cannot load the weights of {architecture}: {brief(error)} Choose another "
                "--encoder, or give a file of its weights with --weights."
            ) from error
        config = timm.data.resolve_model_data_config(model)
        self._transform = timm.data.create_transform(**config)
        # Twice the input's side leaves the resize enough pixels to give the same vector.
        self._decoded_side = 2 * int(max(config["input_size"]) / config["crop_pct"])
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.model = model.eval().to(self.device, memory_format=torch.channels_last)

    def prepare(self, source: bytes | Path) -> Tensor:
        """Decode and resize one picture. Threads may do this while the model runs."""
        image = open_image(source, self._decoded_side)
        # Scaling the short side of a sliver up would take gigabytes, only for a crop to drop them.
        width, height = (min(side, 8 * min(image.size)) for side in image.size)
        left, top = (image.width - width) // 2, (image.height - height) // 2
        return self._transform(image.crop((left, top, left + width, top + height)))

    @torch.inference_mode()
    def encode(self, pictures: Sequence[Tensor]) -> FloatArray:
        batch = torch.stack(list(pictures)).to(self.device, memory_format=torch.channels_last)
        return self.model(batch).float().cpu().numpy()


_loaded = lru_cache(maxsize=1)(Encoder)


def encode_photos(
    name: str | None, weights: Path | None, photos: Sequence[bytes | Path]
) -> FloatArray:
    """Encode the few photos that a user supplies, with the encoder that a model names."""
    if name in (None, "synthetic"):
        raise InputError(
            "This model was not trained on the vectors of a named encoder. Give vectors."
        )
    encoder, pictures = _loaded(name, weights), []
    for number, photo in enumerate(photos):
        try:
            pictures.append(encoder.prepare(photo))
        except UnreadablePhoto as error:
            which = photo if isinstance(photo, Path) else f"image {number}"
            raise InputError(f"Cannot read {which}: {error}.") from error
    return np.concatenate([encoder.encode(pictures[span]) for span in spans(len(pictures), 16)])
