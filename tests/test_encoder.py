"""The real encoder, from photos to served explanations."""

import base64
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from builders import random_triads
from fastapi.testclient import TestClient
from photo_host import photo_host, picture, saved
from safetensors.torch import save_file

from puelvis import InputError
from puelvis.data.folder import load_dataset
from puelvis.embedding.encoder import Encoder
from puelvis.serving.app import create_app

pytestmark = pytest.mark.encoder
SMALL = "resnet18.a1_in1k"


def test_snacks_stored_vectors_are_matched(cli, real_data):
    Path("d").mkdir()
    shutil.copy(real_data / "snacks/triads.csv", "d")
    Path("d/photos").symlink_to(real_data / "snacks/photos")
    assert cli("embed", "d", "--encoder", SMALL, "--sample-users", 60).status == 0
    ours, stored = load_dataset(Path("d")), load_dataset(real_data / "snacks")
    both = ours.features[:], stored.features[stored.photo_ids.get_indexer(ours.photo_ids)]
    assert len(ours) >= 60
    assert torch.cosine_similarity(*map(torch.from_numpy, both)).min() >= 0.99


def test_from_urls_to_a_visitors_explanation(cli, store):
    table = random_triads(0, photos=60, users=12, items=4)
    Path("d").mkdir()
    with photo_host() as host:
        table.assign(photo=host.url + "/ok/" + table["photo"]).to_csv("d/triads.csv", index=False)
        assert cli("embed", "d", "--encoder", SMALL, "--json").json["embedded"] == 60
        assert cli("train", "d", "--all-data", "--out", "m").status == 0
        assert cli("gallery", "m", "--out", "g.html").status == 0
    assert 'src="data:image/jpeg' in Path("g.html").read_text()

    Path("mine.png").write_bytes(saved(picture(1)))
    picks = cli("explain", "m", "--item", "1", "--photo", "mine.png", "--json").json
    client = TestClient(create_app(Path("m")))
    answer = client.post(
        "/explain", json={"item": "1", "images": [base64.b64encode(saved(picture(1))).decode()]}
    ).json()
    assert answer["personalised"]
    assert [photo["url"] for photo in answer["photos"]] == pd.DataFrame(picks)["photo"].tolist()
    refused = client.post("/explain", json={"item": "1", "images": ["bm90IGEgcGhvdG8="]})
    assert (refused.status_code, "not an image" in refused.text) == (422, True)


def test_local_weights_are_named_by_their_checksum():
    import timm

    save_file(timm.create_model(SMALL, pretrained=True).state_dict(), "w.safetensors")
    local, hub = Encoder(SMALL, Path("w.safetensors")), Encoder(SMALL)
    assert local.name.startswith(f"{SMALL}@")
    vectors = [encoder.encode([encoder.prepare(saved(picture()))]) for encoder in (local, hub)]
    assert np.allclose(*vectors)
    with pytest.raises(InputError, match="--weights"):
        Encoder(local.name)
    with pytest.raises(InputError, match="timm has no model"):
        Encoder("resnet-eighteen")


def test_a_large_jpeg_decoded_small_gives_the_same_vector():
    encoder, large = Encoder(SMALL), picture(size=(3000, 2000))
    vectors = encoder.encode(
        [encoder.prepare(saved(large, "JPEG", quality=98)), encoder.prepare(saved(large, "BMP"))]
    )
    assert torch.cosine_similarity(*torch.from_numpy(vectors), dim=0) > 0.99
