"""Model-labels photos with DETR: the share of each picture that its largest person's box covers.

    python experiments/figures/label_people.py DATASET LABELS.csv

It fills in the blank rows of LABELS.csv (photo, person), which `picks_snacks.py` lists. It needs
`pip install transformers timm`, and nothing of pu-elvis.
"""

import sys
from pathlib import Path

import pandas as pd
import torch
from PIL import Image
from transformers import DetrForObjectDetection, DetrImageProcessor

MODEL = "facebook/detr-resnet-50"
SIZE = {"shortest_edge": 224, "longest_edge": 320}
CONFIDENT = 0.7


@torch.no_grad()
def main(dataset: Path, path: Path) -> None:
    labels = pd.read_csv(path, index_col="photo")["person"]
    prepare = DetrImageProcessor.from_pretrained(MODEL, size=SIZE)
    detr = DetrForObjectDetection.from_pretrained(MODEL).eval()
    for photo in labels.index[labels.isna()]:
        found = detr(**prepare(Image.open(dataset / photo).convert("RGB"), return_tensors="pt"))
        is_person = found.logits[0].softmax(1)[:, detr.config.label2id["person"]] > CONFIDENT
        labels[photo] = float((found.pred_boxes[0, :, 2:].prod(1) * is_person).max())
        labels.to_csv(scratch := path.with_suffix(".partial"), float_format="%.3f")
        scratch.replace(path)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
