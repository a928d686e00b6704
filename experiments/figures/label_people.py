"""Model-labels photos with DETR: how much of each a person fills, and where its subject is.

    python experiments/figures/label_people.py DATASET LABELS.csv

It adds a row to LABELS.csv for each photo of the dataset that has none yet, so it can be stopped
and run again. `person` is the share of the picture that the largest person's box covers. `left`,
`top`, `right` and `bottom` enclose all things found, apart from furniture. It needs
`pip install transformers timm`, and nothing of pu-elvis.
"""

import sys
from pathlib import Path

import pandas as pd
import torch
from PIL import Image
from transformers import DetrForObjectDetection, DetrImageProcessorPil

MODEL = "facebook/detr-resnet-50"
SIZE = {"shortest_edge": 224, "longest_edge": 320}
CONFIDENT = 0.7
FURNITURE = ["dining table", "chair", "couch", "bed", "bench"]
BOX = ["left", "top", "right", "bottom"]


@torch.no_grad()
def main(dataset: Path, path: Path) -> None:
    if not path.exists():
        pd.DataFrame(columns=["photo", "person", *BOX]).to_csv(path, index=False)
    photos, done = (pd.read_csv(table)["photo"] for table in (dataset / "triads.csv", path))
    prepare = DetrImageProcessorPil.from_pretrained(MODEL, size=SIZE)
    detr = DetrForObjectDetection.from_pretrained(MODEL, use_kernels=False).eval()
    detr.to(memory_format=torch.channels_last).requires_grad_(False)
    classes = detr.config.label2id
    for photo in photos[~photos.isin(done)]:
        inputs = prepare(Image.open(dataset / photo).convert("RGB"), return_tensors="pt")
        with torch.autocast("cpu", enabled=torch.cpu.get_capabilities().get("avx512_bf16", False)):
            found = detr(**inputs)
        chances = found.logits[0].float().softmax(1)[:, :-1]
        centres, sizes = found.pred_boxes[0].float().chunk(2, 1)
        is_person = chances[:, classes["person"]] > CONFIDENT
        row, box = [photo, float((sizes.prod(1) * is_person).max())], [None] * len(BOX)
        chances[:, [classes[name] for name in FURNITURE]] = 0
        if (is_thing := chances.amax(1) > CONFIDENT).any():
            ends = (centres - sizes / 2)[is_thing].amin(0), (centres + sizes / 2)[is_thing].amax(0)
            box = torch.cat(ends).clamp(0, 1).tolist()
        pd.DataFrame([row + box]).round(3).to_csv(path, mode="a", header=False, index=False)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
