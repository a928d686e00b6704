"""The encoders that run in torch, on a GPU where there is one, and their networks.

They are written out, since an encoder's name fixes their numbers whatever a library changes.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from puelvis.core.arrays import FloatArray
from puelvis.core.errors import InputError, as_input_error, brief, some
from puelvis.core.settings import device_for
from puelvis.encoders import names
from puelvis.encoders.encoder import Encoder
from puelvis.encoders.resnet import MEAN, SPREAD, Convolution, convolutions


class _TorchEncoder(Encoder):
    def __init__(self, accelerator: str) -> None:
        self.device = torch.device(device_for(accelerator))

    @torch.inference_mode()
    def encode(self, prepared: Sequence[np.ndarray]) -> FloatArray:
        batch = torch.from_numpy(np.stack(prepared)).to(self.device).permute(0, 3, 1, 2)
        return self._forward(batch).float().cpu().numpy()

    def _tensors(self, published: names.PublishedWeights, copy: Path | None) -> "Weights":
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
        self._network = Dinov2(self._tensors(names.DINOV2_SMALL, weights), self.SIDE, self.DEPTHS)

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
        self._network = Siglip(self._tensors(names.SIGLIP_IMAGE, weights), dtype, self.DEPTHS)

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
        self._network = FloatResnet(names.RESNET18.load(weights), self.device)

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
            ours = "siglip2, fast, paper, accurate and siglip"
            raise InputError(f"timm has no model {architecture!r}. Ours are {ours}.")
        if not weights:
            _check_hub(timm, architecture)
        advice = "Choose another --encoder, or give a file of its weights with --weights."
        with as_input_error(Exception, f"Cannot load the weights of {architecture}", advice):
            model = _timm_model(timm, architecture, weights and names.weights_file(weights))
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

    repository = names.hub_repository(architecture)
    if ":" not in architecture:
        with suppress(RuntimeError):  # An unknown tag gets its message from timm.
            repository = timm.get_pretrained_cfg_value(architecture, "hf_hub_id")
    cached = f"models--{repository}/snapshots/*/*".replace("/", "--", 1)
    if repository and not any(Path(constants.HF_HUB_CACHE).glob(cached)):
        names.check_reachable(repository)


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


_LAYERS, _HEAD_WIDTH = 12, 64
"""Of both transformers."""
_GELU_SLOPE = torch.tensor(math.sqrt(8 / math.pi))

Weights = Mapping[str, Tensor]


class FloatResnet:
    def __init__(self, weights: Mapping[str, FloatArray], device: torch.device) -> None:
        def placed(convolution: Convolution) -> tuple[Tensor, Tensor, int, int]:
            weight, bias = map(torch.from_numpy, (convolution.weight, convolution.bias))
            weight = weight.contiguous(memory_format=torch.channels_last)
            return weight.to(device), bias.to(device), convolution.stride, convolution.padding

        stem, blocks = convolutions(weights)
        self._stem = placed(stem)
        self._blocks = [
            (placed(first), placed(second), shortcut and placed(shortcut))
            for first, second, shortcut in blocks
        ]

    def __call__(self, pictures: Tensor) -> list[Tensor]:
        """Return the mean of each channel of the stem and of each layer.

        (photos, 3, height, width) -> stages of (photos, channels)
        """
        wanted = {"pool", *(f"{block}.out" for block in (1, 3, 5, 7))}
        return [maps.mean((2, 3)) for name, maps in self.activations(pictures) if name in wanted]

    def activations(self, pictures: Tensor) -> Iterator[tuple[str, Tensor]]:
        """Yield the network's values, under the names that they have in the int8 network."""
        stem = functional.conv2d(pictures, *self._stem).relu_()
        yield "stem", stem
        out = functional.max_pool2d(stem, 3, stride=2, padding=1)
        yield "pool", out
        for number, (first, second, shortcut) in enumerate(self._blocks):
            inner = functional.conv2d(out, *first).relu_()
            yield f"{number}.first", inner
            change = functional.conv2d(inner, *second)
            yield f"{number}.second", change
            if shortcut:
                out = functional.conv2d(out, *shortcut)
                yield f"{number}.shortcut", out
            out = (out + change).relu_()
            yield f"{number}.out", out


class Dinov2:
    """From weights as `transformers` names them, as is `Siglip`."""

    def __init__(self, weights: Weights, side: int, depths: Sequence[int]) -> None:
        self._weights, self._depths = weights, depths
        positions = weights["embeddings.position_embeddings"]
        grid = positions[:, 1:].mT.unflatten(2, (37, 37))  # It was trained on 518 pixels.
        grid = functional.interpolate(grid, size=side // 14, mode="bicubic")
        self._positions = torch.cat([positions[:, :1], grid.flatten(2).mT], 1)

    def __call__(self, pictures: Tensor) -> list[Tensor]:
        """Return the mean patch after each of `depths` layers, and then the final class token.

        (photos, 3, side, side) -> stages of (photos, width)
        """
        projection = _affine(self._weights, "embeddings.patch_embeddings.projection")
        patches = functional.conv2d(pictures, *projection, stride=14).flatten(2).mT
        first = self._weights["embeddings.cls_token"].expand(len(pictures), 1, -1)
        tokens, stages = torch.cat([first, patches], 1) + self._positions, []
        for depth in range(1, _LAYERS + 1):
            # Only the class token is read after the last layer, so the patches can stop there.
            wanted = 1 if depth == _LAYERS else tokens.shape[1]
            tokens = self._layer(f"encoder.layer.{depth - 1}", tokens, wanted)
            if depth in self._depths:
                stages.append(tokens[:, 1:].mean(1))
        return [*stages, self._norm("layernorm", tokens[:, 0])]

    def _layer(self, name: str, tokens: Tensor, wanted: int) -> Tensor:
        normed = self._norm(f"{name}.norm1", tokens)
        attended = _attend(
            self._linear(f"{name}.attention.attention.query", normed[:, :wanted]),
            self._linear(f"{name}.attention.attention.key", normed),
            self._linear(f"{name}.attention.attention.value", normed),
        )
        change = self._linear(f"{name}.attention.output.dense", attended)
        tokens = tokens[:, :wanted].addcmul(change, self._weights[f"{name}.layer_scale1.lambda1"])
        hidden = self._linear(f"{name}.mlp.fc1", self._norm(f"{name}.norm2", tokens))
        change = self._linear(f"{name}.mlp.fc2", functional.gelu(hidden))
        return tokens.addcmul(change, self._weights[f"{name}.layer_scale2.lambda1"])

    def _linear(self, name: str, inputs: Tensor) -> Tensor:
        return functional.linear(inputs, *_affine(self._weights, name))

    def _norm(self, name: str, tokens: Tensor) -> Tensor:
        return _norm(tokens, *_affine(self._weights, name))


def fastest_type(device: torch.device) -> torch.dtype:
    """Return the type to multiply in. A narrow one is slow without its own instructions."""
    if device.type == "cuda":
        return torch.float16
    return torch.int8 if torch.cpu.get_capabilities().get("avx512_vnni") else torch.float32


class Siglip:
    def __init__(self, weights: Weights, dtype: torch.dtype, depths: Sequence[int]) -> None:
        self._weights = {key: weights[key] for key in weights if not key.startswith("encoder.")}
        # Rounded to bytes, the first layer alone would cause two thirds of the error.
        self._layers = [
            _SiglipLayer(weights, f"encoder.layers.{number}", dtype if number else torch.float32)
            for number in range(_LAYERS)
        ]
        self._depths = depths

    def __call__(self, pictures: Tensor) -> list[Tensor]:
        """Return the mean patch after each of `depths` layers, and then the text-aligned vector.

        (photos, 3, 224, 224), from -1 to 1 -> stages of (photos, width)
        """
        weights, stages = self._weights, []
        projection = _affine(weights, "embeddings.patch_embedding")
        patches = functional.conv2d(pictures, *projection, stride=16).flatten(2).mT
        tokens = patches.contiguous() + weights["embeddings.position_embedding.weight"]
        for depth, layer in enumerate(self._layers, 1):
            tokens = layer(tokens)
            if depth in self._depths:
                # Without the norm, a few tokens with huge values would decide the mean.
                stages.append(_norm(tokens).mean(1))
        pooled = self._pooled(_norm(tokens, *_affine(weights, "post_layernorm")))
        hidden = _norm(pooled, *_affine(weights, "head.layernorm"))
        hidden = _gelu(functional.linear(hidden, *_affine(weights, "head.mlp.fc1")))
        vector = pooled + functional.linear(hidden, *_affine(weights, "head.mlp.fc2"))
        return [*stages, functional.normalize(vector)]

    def _pooled(self, tokens: Tensor) -> Tensor:
        """Attend from one learnt query. (photos, tokens, width) -> (photos, width)"""
        weights = self._weights
        projections = zip(
            (weights["head.probe"].expand(len(tokens), 1, -1), tokens, tokens),
            weights["head.attention.in_proj_weight"].chunk(3),
            weights["head.attention.in_proj_bias"].chunk(3),
            strict=True,
        )
        attended = _attend(*(functional.linear(*projection) for projection in projections))
        return functional.linear(attended[:, 0], *_affine(weights, "head.attention.out_proj"))


class _SiglipLayer:
    def __init__(self, weights: Weights, name: str, dtype: torch.dtype) -> None:
        def linear(*parts: str) -> _Linear:
            weight, bias = zip(*(_affine(weights, f"{name}.{part}") for part in parts), strict=True)
            return _Linear(torch.cat(weight), torch.cat(bias), dtype)

        self._norms = [_affine(weights, f"{name}.layer_norm{number}") for number in (1, 2)]
        self._heads = linear("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
        self._out = linear("self_attn.out_proj")
        self._up, self._down = linear("mlp.fc1"), linear("mlp.fc2")

    def __call__(self, tokens: Tensor) -> Tensor:
        """The tokens stay in float32, and only their changes are computed in a narrow type."""
        heads = self._heads(_norm(tokens, *self._norms[0]))
        tokens = tokens + self._out(_attend(*heads.chunk(3, 2)))
        return tokens + self._down(_gelu(self._up(_norm(tokens, *self._norms[1]))))


class _Linear:
    def __init__(self, weight: Tensor, bias: Tensor, dtype: torch.dtype) -> None:
        if dtype == torch.int8:
            (self._weight, self._steps), self._bias = _in_bytes(weight), bias
        else:
            self._weight, self._bias = weight.to(dtype), bias.to(dtype)

    def __call__(self, inputs: Tensor) -> Tensor:
        if self._weight.dtype != torch.int8:
            return functional.linear(inputs.to(self._weight.dtype), self._weight, self._bias)
        whole, steps = _in_bytes(inputs.flatten(0, 1))
        sums = torch._int_mm(whole, self._weight.T).float().mul_(steps)
        torch.addcmul(self._bias, sums, self._steps.T, out=sums)
        return sums.unflatten(0, inputs.shape[:2])


def _in_bytes(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each row has its own step, so a photo's vector depends on no other photo of its batch."""
    largest = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True))
    steps = largest.clamp_(min=1e-12) / 127
    return (rows / steps).round_().to(torch.int8), steps


def _attend(*query_key_value: Tensor) -> Tensor:
    heads = (part.unflatten(2, (-1, _HEAD_WIDTH)).transpose(1, 2) for part in query_key_value)
    return functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)


def _affine(weights: Weights, name: str) -> tuple[Tensor, Tensor]:
    return weights[f"{name}.weight"], weights[f"{name}.bias"]


def _norm(tokens: Tensor, gain: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
    return functional.layer_norm(tokens, tokens.shape[-1:], gain, bias, eps=1e-6)


def _gelu(inputs: Tensor) -> Tensor:
    """GELU's tanh form. A CPU computes it twice as fast through a sigmoid."""
    if inputs.dtype != torch.float32 or not inputs.is_cpu:
        return functional.gelu(inputs, approximate="tanh")
    slopes = torch.addcmul(_GELU_SLOPE, inputs, inputs, value=0.044715 * float(_GELU_SLOPE))
    return slopes.mul_(inputs).sigmoid_().mul_(inputs)
