"""The encoders that run in torch, on a GPU where there is one."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from puelvis.core.arrays import FloatArray
from puelvis.core.devices import device_for
from puelvis.core.errors import InputError, brief, some
from puelvis.encoders.encoder import Encoder
from puelvis.encoders.names import hub_repository
from puelvis.encoders.resnet import MEAN, SPREAD
from puelvis.encoders.torch_networks import Dinov2, FloatResnet, Siglip, fastest_type
from puelvis.encoders.weights import (
    DINOV2_SMALL,
    RESNET18,
    SIGLIP_IMAGE,
    PublishedWeights,
    check_reachable,
    weights_file,
)


class _TorchEncoder(Encoder):
    def __init__(self, accelerator: str) -> None:
        self.device = torch.device(device_for(accelerator))

    @torch.inference_mode()
    def encode(self, prepared: Sequence[np.ndarray]) -> FloatArray:
        batch = torch.from_numpy(np.stack(prepared)).to(self.device).permute(0, 3, 1, 2)
        return self._forward(batch).float().cpu().numpy()

    def _tensors(self, published: PublishedWeights, copy: Path | None) -> dict[str, Tensor]:
        arrays = published.load(copy)
        return {name: torch.from_numpy(array).to(self.device) for name, array in arrays.items()}

    @abstractmethod
    def _forward(self, pictures: Tensor) -> Tensor:
        """(photos, 3, height, width) -> (photos, vector's width)"""


class AccurateEncoder(_TorchEncoder):
    """DINOv2-small on the whole photo: the mean patch at six depths, and the class token."""

    SIDE, DEPTHS = 154, (1, 3, 5, 7, 9, 11)

    def __init__(self, weights: Path | None, accelerator: str) -> None:
        super().__init__(accelerator)
        self._network = Dinov2(self._tensors(DINOV2_SMALL, weights), self.SIDE, self.DEPTHS)

    def prepare(self, picture: Image.Image) -> np.ndarray:
        size = (self.SIDE, self.SIDE)
        return _standardise(picture.resize(size, Image.Resampling.BICUBIC, reducing_gap=3))

    def _forward(self, pictures: Tensor) -> Tensor:
        return torch.cat(self._network(pictures), 1)


class SiglipEncoder(_TorchEncoder):
    """SigLIP on the whole photo: the mean patch at a few depths, and the text-aligned vector."""

    SIDE, DEPTHS = 224, (1, 3, 6)
    side = 2 * SIDE

    def __init__(
        self, weights: Path | None, accelerator: str, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__(accelerator)
        dtype = dtype or fastest_type(self.device)
        self._network = Siglip(self._tensors(SIGLIP_IMAGE, weights), dtype, self.DEPTHS)

    def prepare(self, picture: Image.Image) -> np.ndarray:
        size = (self.SIDE, self.SIDE)
        return np.asarray(picture.resize(size, Image.Resampling.BICUBIC, reducing_gap=3))

    def _forward(self, pictures: Tensor) -> Tensor:
        # On a CPU, a few photos for each core keep the values in its caches.
        at_once = len(pictures) if pictures.is_cuda else 4 * torch.get_num_threads()
        parts = (self._network(part / 127.5 - 1) for part in pictures.split(at_once))
        return torch.cat([torch.cat(stages, 1) for stages in parts])


class PlainResnetEncoder(_TorchEncoder):
    """What timm gives for resnet18.a1_in1k: the last stage, of the photo's centre."""

    _RESIZED, _CROPPED = 235, 224
    side = 2 * _RESIZED

    def __init__(self, weights: Path | None, accelerator: str) -> None:
        super().__init__(accelerator)
        self._network = FloatResnet(RESNET18.load(weights), self.device)

    def prepare(self, picture: Image.Image) -> np.ndarray:
        picture = _crop_sliver(picture)
        width, height = (int(self._RESIZED * side / min(picture.size)) for side in picture.size)
        left, top = (round((side - self._CROPPED) / 2) for side in (width, height))
        resized = picture.resize((width, height), Image.Resampling.BICUBIC)
        return _standardise(resized.crop((left, top, left + self._CROPPED, top + self._CROPPED)))

    def _forward(self, pictures: Tensor) -> Tensor:
        return self._network(pictures)[-1]


class TimmEncoder(_TorchEncoder):
    """Any model of timm's, without its head, and with its own preprocessing."""

    def __init__(self, architecture: str, weights: Path | None, accelerator: str) -> None:
        super().__init__(accelerator)
        try:
            import timm
        except (ImportError, RuntimeError) as error:
            which = f"with the weights in {weights} " if weights else ""
            raise InputError(
                f"The encoder {architecture} {which}is not built in, so it needs timm: pip install "
                f'".[photos]" in a clone. The built-in encoders do not. ({brief(error)})'
            ) from error
        if ":" not in architecture and not timm.is_model(architecture):
            raise InputError(
                f"timm has no model {architecture!r}. Ours are siglip2, fast, paper, accurate and "
                "siglip."
            )
        if not weights:
            _check_hub(timm, architecture)
        try:
            model = _timm_model(timm, architecture, weights and weights_file(weights))
        except Exception as error:
            raise InputError(
                f"Cannot load the weights of {architecture}: {brief(error)} Choose another "
                "--encoder, or give a file of its weights with --weights."
            ) from error
        config = timm.data.resolve_model_data_config(model)
        self._transform = timm.data.create_transform(**config)
        # Twice the input's side leaves the resize enough pixels to give the same vector.
        self.side = 2 * int(max(config["input_size"]) / config["crop_pct"])
        self._model = model.eval().to(self.device, memory_format=torch.channels_last)

    def prepare(self, picture: Image.Image) -> np.ndarray:
        return self._transform(_crop_sliver(picture)).permute(1, 2, 0).numpy()

    def _forward(self, pictures: Tensor) -> Tensor:
        output = self._model(pictures)
        if output.ndim == 4 and getattr(self._model, "output_fmt", "NCHW") != "NHWC":
            output = output.movedim(1, -1)
        # Some models do not pool, and give a vector for each token or place.
        return output.reshape(len(output), -1, output.shape[-1]).mean(1)


def _check_hub(timm: Any, architecture: str) -> None:
    """Fail early where timm would wait for a hub that does not answer."""
    from huggingface_hub import constants

    repository = hub_repository(architecture)
    if ":" not in architecture:
        with suppress(RuntimeError):  # An unknown tag gets its message from timm.
            repository = timm.get_pretrained_cfg_value(architecture, "hf_hub_id")
    cached = f"models--{repository}/snapshots/*/*".replace("/", "--", 1)
    if repository and not any(Path(constants.HF_HUB_CACHE).glob(cached)):
        check_reachable(repository)


def _timm_model(timm: Any, architecture: str, file: Path | None) -> Any:
    """timm leaves at random whatever a file lacks, and passes over what it does not know."""

    def create(**options: Any) -> nn.Module:
        return timm.create_model(architecture, pretrained=True, num_classes=0, **options)

    if not file:
        return create()
    overlay = {"file": str(file), "custom_load": False}
    model: Any = create(pretrained_cfg_overlay=overlay)
    own, given = model.state_dict(), timm.models.load_state_dict(str(file)).keys()
    if own.keys() - given:  # timm renames some keys. What it did not load differs between tries.
        again = create(pretrained_cfg_overlay=overlay).state_dict()
        if missing := [key for key in own if not own[key].equal(again[key])]:
            raise ValueError(f"{file.name} lacks {some(missing)}, and has {some(given)}")
        return model
    parts, head = {key.partition(".")[0] for key in own}, model.pretrained_cfg.get("classifier")
    extra = [key for key in given - own.keys() if key.partition(".")[0] in parts]
    if extra := [k for k in extra if k.endswith(".weight") and not k.startswith(head or ())]:
        raise ValueError(f"{file.name} is of a larger network, with {some(sorted(extra))}")
    return model


def _standardise(picture: Image.Image) -> FloatArray:
    return (np.asarray(picture) - MEAN) / SPREAD


def _crop_sliver(picture: Image.Image) -> Image.Image:
    """Scaling the short side of a sliver up would take gigabytes, only for a crop to drop them."""
    width, height = (min(side, 8 * min(picture.size)) for side in picture.size)
    left, top = (picture.width - width) // 2, (picture.height - height) // 2
    return picture.crop((left, top, left + width, top + height))
