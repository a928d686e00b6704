"""Calibrates an int8 encoder on 64 photos, and prints how near it comes to floats on others.

For `fast` it prints the RANGES. For `siglip2` it compares its table with the one that ships, which
only `--write` replaces: another table makes another encoder, which needs a new name.
"""

import argparse
import math
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file, save_file

from puelvis.encoders import siglip2
from puelvis.encoders.encoder import FastEncoder, Siglip2Encoder
from puelvis.encoders.names import FAST, RESNET18, SIGLIP2, SIGLIP2_IMAGE, STAGES, Weights
from puelvis.encoders.resnet import MEAN, RANGES, SPREAD
from puelvis.encoders.torch_encoders import FloatResnet
from puelvis.io.images import open_image


def standardised(prepared: list[np.ndarray]) -> torch.Tensor:
    return torch.from_numpy((np.stack(prepared) - MEAN) / SPREAD).permute(0, 3, 1, 2)


def fast(files: list[Path]) -> None:
    encoder, floats = FastEncoder(None), FloatResnet(RESNET18.load(), torch.device("cpu"))
    prepared = [encoder.prepare(open_image(file, encoder.side)) for file in files[:264]]

    for name, values in floats.activations(standardised(prepared[:64])):
        if name in RANGES:
            low, high = np.quantile(values.numpy(), [1e-6, 1 - 1e-6])
            print(f"{name}: {(math.floor(low), math.ceil(high))}; in the source {RANGES[name]}")

    exact = torch.cat(floats(standardised(prepared[64:])), 1).numpy()
    compare(encoder.encode(prepared[64:]), exact, STAGES[FAST])


def compare(rounded: np.ndarray, exact: np.ndarray, widths: tuple[int, ...]) -> None:
    stages = (torch.from_numpy(vectors).split(widths, 1) for vectors in (rounded, exact))
    for stage, pair in enumerate(zip(*stages, strict=True), 1):
        cosines = torch.cosine_similarity(*pair)
        print(f"stage {stage}: mean cosine {cosines.mean():.4f}, least {cosines.min():.4f}")


def siglip2_calibration(weights: Weights, prepared: list[np.ndarray]) -> dict[str, np.ndarray]:
    """Run the network in floats, and describe each value that an int8 product will take."""
    parts = ("layer_norm1", "self_attn", "layer_norm2", "mlp")
    names = [f"encoder.layers.{layer}.{part}" for layer in range(12) for part in parts]
    names += ["post_layernorm", "head.attention", "head.layernorm", "head.mlp"]
    graph, _ = siglip2.image_graph(weights, {}, ())
    network = graph.compile(np.uint8, [1, *prepared[0].shape], *names)
    outputs = [network(picture[None]) for picture in prepared]
    calibration = {}
    for name, *photos in zip(names, *outputs, strict=True):
        values = np.concatenate(photos, 1)[0]
        peaks, sizes = np.abs(values).max(0), np.sqrt(np.square(values).mean(0))
        calibration[f"{name}/mean"] = values.mean(0).astype(np.float16)
        if "norm" in name:
            calibration[f"{name}/scale"] = ((peaks * sizes) ** 0.25).astype(np.float16)
        elif name.endswith("mlp") and "head" not in name and peaks.max() > 10 * np.median(peaks):
            calibration[f"{name}/outliers"] = np.sort(np.argsort(-peaks)[:16])
    return calibration


def default(files: list[Path], write: bool) -> None:
    weights, depths = SIGLIP2_IMAGE.load(), Siglip2Encoder.DEPTHS
    prepared = [Siglip2Encoder.prepare(open_image(file)) for file in files[:114]]
    found, shipped = siglip2_calibration(weights, prepared[:64]), load_file(siglip2.CALIBRATION)
    print("Largest change:", max(np.abs(found[name] - shipped[name]).max() for name in found))
    if write:
        save_file(found, siglip2.CALIBRATION)
    towers = (siglip2.ImageTower(weights, table, depths) for table in (found, {}))
    compare(*(tower(np.stack(prepared[64:])) for tower in towers), STAGES[SIGLIP2])


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("encoder", choices=["siglip2", "fast"])
    options.add_argument("photos", type=Path, help="The folder of snacks' JPEG files.")
    options.add_argument("--write", action="store_true")
    arguments = options.parse_args()
    files = sorted(arguments.photos.glob("*.jpg"))
    fast(files) if arguments.encoder == "fast" else default(files, arguments.write)


if __name__ == "__main__":
    main()
