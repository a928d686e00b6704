"""Prints the RANGES of the int8 ResNet, and how near its stages come to floats on other photos."""

import argparse
import math
from pathlib import Path

import numpy as np
import torch

from puelvis.encoders.encoder import FastEncoder
from puelvis.encoders.names import FAST, STAGES
from puelvis.encoders.networks import MEAN, SPREAD
from puelvis.encoders.networks.resnet import RANGES
from puelvis.encoders.networks.resnet_float import FloatResnet
from puelvis.encoders.weights import RESNET18
from puelvis.io.images import open_image


def standardised(prepared: list[np.ndarray]) -> torch.Tensor:
    return torch.from_numpy((np.stack(prepared) - MEAN) / SPREAD).permute(0, 3, 1, 2)


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("photos", type=Path, help="The folder of snacks' JPEG files.")
    files = sorted(options.parse_args().photos.glob("*.jpg"))
    encoder, floats = FastEncoder(None), FloatResnet(RESNET18.load(), torch.device("cpu"))
    prepared = [encoder.prepare(open_image(file, encoder.side)) for file in files[:264]]

    for name, values in floats.activations(standardised(prepared[:64])):
        if name in RANGES:
            low, high = np.quantile(values.numpy(), [1e-6, 1 - 1e-6])
            print(f"{name}: {(math.floor(low), math.ceil(high))}; in the source {RANGES[name]}")

    whole = torch.from_numpy(encoder.encode(prepared[64:])).split(STAGES[FAST], 1)
    for stage, pair in enumerate(zip(whole, floats(standardised(prepared[64:])), strict=True), 1):
        cosines = torch.cosine_similarity(*pair)
        print(f"stage {stage}: mean cosine {cosines.mean():.4f}, least {cosines.min():.4f}")


if __name__ == "__main__":
    main()
