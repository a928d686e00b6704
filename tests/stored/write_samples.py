"""Writes a small sample of everything that users store, as this version writes it.

Run it in an empty folder when a format changes, and add the archive beside the older ones, which
must never be rewritten. The folder's path ends up in the samples, so choose a neutral one.
"""

import json
import sys
import tarfile
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from builders import random_triads, random_vectors, save_model

from puelvis import Explainer
from puelvis.cli.main import app
from puelvis.data.features import write_features
from puelvis.data.folder import load_dataset, write_triads
from puelvis.models import MODELS
from puelvis.photos.pieces import Pieces
from puelvis.training.checkpoint import Checkpoint

# The preset keeps its meaning, where a later release may change the defaults.
SETTINGS = ["--preset", "paper", "--dim", "8", "--epochs", "4", "--min-user-photos", "1"]
COMMANDS = {
    "tune": ["tune", "--trials", "2", *SETTINGS],
    "benchmark": ["benchmark", "--models", "elvis+pu", *SETTINGS],
    "train": ["train", "data/barcelona", "--model", "brie", *SETTINGS],
}


def main(archive):
    folder, table = Path("data/barcelona"), random_triads(0)
    write_features(folder, [random_vectors(len(table))], table["photo"].tolist(), 12, "noise")
    write_triads(folder, table, "synthetic")
    Pieces(Path("pieces"), "noise").add(["a.jpg"], random_vectors(1))
    dataset = load_dataset(folder)
    expected = {"commands": COMMANDS, "fingerprint": dataset.fingerprint, "models": {}}
    for name in MODELS:
        explainer = Explainer.load(save_model(dataset, name, Path("models", name), dim=8))
        expected["models"][name] = {
            "picks": {
                user: {p.photo: p.score for p in explainer.explain(user, "1")}
                for user in ("3", "new")
            },
            "scores": explainer.score("3", dataset.features[:5]).tolist(),
        }
    for command in COMMANDS.values():
        app(command, standalone_mode=False)

    save = Checkpoint.save

    def save_and_stop(checkpoint, path):
        save(checkpoint, path)
        if checkpoint.course.epochs == 2:
            raise SystemExit

    Checkpoint.save = save_and_stop
    with suppress(SystemExit):
        app(COMMANDS["train"], standalone_mode=False)

    Path("expected.json").write_text(json.dumps(expected, indent=1))
    with tarfile.open(archive, "x:xz") as tar:
        for name in ("data", "models", "mlruns", "pieces", "expected.json"):
            tar.add(
                name, filter=lambda entry: None if entry.name.endswith(("lock", "pyc")) else entry
            )


if __name__ == "__main__":
    main(sys.argv[1])
