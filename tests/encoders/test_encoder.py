"""The built-in encoders, from photos to served explanations."""

import base64
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from builders import random_triads
from photo_host import photo_host, picture, saved
from safetensors.numpy import save_file
from servers import client_of

from puelvis import InputError, embed
from puelvis.data.folder import load_dataset
from puelvis.encoders.encoder import encode_photos, load_encoder
from puelvis.encoders.names import ACCURATE, FAST, PLAIN_RESNET, RESNET18, STAGES, default_encoder
from puelvis.encoders.resnet import MEAN, SPREAD
from puelvis.encoders.torch_encoders import FloatResnet
from puelvis.io.images import open_image

pytestmark = pytest.mark.encoder


def stages(name, vectors):
    return torch.from_numpy(vectors).split(STAGES[name], -1)


def test_snacks_stored_vectors_are_matched(cli, real_data):
    Path("d").mkdir()
    shutil.copy(real_data / "snacks/triads.csv", "d")
    Path("d/photos").symlink_to(real_data / "snacks/photos")
    assert cli("embed", "d", "--encoder", PLAIN_RESNET, "--sample-users", 20).status == 0
    ours, stored = load_dataset(Path("d")), load_dataset(real_data / "snacks")
    both = ours.features[:], stored.features[stored.photo_ids.get_indexer(ours.photo_ids)]
    assert len(ours) >= 20
    assert torch.cosine_similarity(*map(torch.from_numpy, both)).min() >= 0.9999


def test_from_urls_to_a_visitors_explanation(cli, store):
    table = random_triads(0, photos=60, users=12, items=4)
    Path("d").mkdir()
    with photo_host() as host:
        table.assign(photo=host.url + "/ok/" + table["photo"]).to_csv("d/triads.csv", index=False)
        assert cli("embed", "d", "--encoder", "fast", "--json").json["embedded"] == 60
        assert cli("train", "d", "--all-data", "--out", "m").status == 0
        assert cli("gallery", "m", "--out", "g.html").status == 0
    assert 'src="data:image/jpeg' in Path("g.html").read_text()

    Path("mine.png").write_bytes(saved(picture(1)))
    picks = cli("explain", "m", "--item", "1", "--photo", "mine.png", "--json").json
    client = client_of(Path("m"))
    answer = client.post(
        "/explain", json={"item": "1", "images": [base64.b64encode(saved(picture(1))).decode()]}
    ).json()
    assert answer["personalised"]
    assert [photo["url"] for photo in answer["photos"]] == pd.DataFrame(picks)["photo"].tolist()
    refused = client.post("/explain", json={"item": "1", "images": ["bm90IGEgcGhvdG8="]})
    assert (refused.status_code, "not an image" in refused.text) == (422, True)


@pytest.mark.parametrize(
    ("name", "lengths"),
    [
        (FAST, [15.559, 23.61, 21.203, 19.484, 8.534]),
        (ACCURATE, [0.811, 0.521, 0.523, 1.121, 2.574, 5.145, 47.186]),
    ],
)
def test_a_name_gives_the_same_vector_for_good_in_any_batch_or_thread(name, lengths):
    """If these lengths must change, the encoder needs a new name."""
    photos = [saved(picture(seed, (400, 300))) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        alone = np.concatenate(list(pool.map(lambda p: encode_photos(name, None, [p]), photos)))
    assert [s.norm() for s in stages(name, alone[0])] == pytest.approx(lengths, rel=3e-3)
    assert np.allclose(encode_photos(name, None, photos), alone, rtol=0, atol=1e-3 * (name != FAST))


def test_whole_numbers_stay_near_floats_in_every_stage(real_data):
    encoder, files = load_encoder(FAST), sorted((real_data / "snacks/photos").iterdir())[-24:]
    prepared = [encoder.prepare(open_image(file)) for file in files]
    pictures = torch.from_numpy((np.stack(prepared) - MEAN) / SPREAD).permute(0, 3, 1, 2)
    exact = FloatResnet(RESNET18.load(), torch.device("cpu"))(pictures)
    for pair in zip(stages(FAST, encoder.encode(prepared)), exact, strict=True):
        assert torch.cosine_similarity(*pair).min() >= 0.99


@pytest.mark.parametrize("name", [FAST, ACCURATE])
def test_a_large_jpeg_decoded_small_gives_the_same_vector(name, real_data):
    large = open_image(min((real_data / "snacks/photos").iterdir())).resize((3000, 2200))
    vectors = encode_photos(name, None, [saved(large, "JPEG", quality=98), saved(large, "BMP")])
    assert min(torch.cosine_similarity(*stage, dim=0) for stage in stages(name, vectors)) >= 0.99


def test_a_local_copy_of_the_weights_serves_and_any_other_is_refused():
    weights, photo = RESNET18.load(), [saved(picture())]
    Path("copy").mkdir()
    save_file(weights, "copy/model.safetensors", metadata={"saved": "again"})
    assert default_encoder(Path("copy")) == FAST
    assert np.array_equal(*(encode_photos(FAST, where, photo) for where in (None, Path("copy"))))
    Path("triads.csv").write_text("user,item,photo\nu,i,a.png\n")
    Path("a.png").write_bytes(photo[0])
    embed(".", encoder=PLAIN_RESNET)
    assert embed(".", weights="copy").encoder == PLAIN_RESNET
    save_file({f"backbone.{key}": value for key, value in weights.items()}, "foreign")
    for name, where in [(FAST, "foreign"), (ACCURATE, "copy")]:
        with pytest.raises(InputError, match="does not hold the published weights"):
            load_encoder(name, Path(where))


def test_the_unreadable_photo_is_named():
    with pytest.raises(InputError, match=r"absent\.jpg: no such file"):
        encode_photos(FAST, None, [saved(picture()), Path("absent.jpg")])
    with pytest.raises(InputError, match="image 4: not an image"):
        encode_photos(FAST, None, [saved(picture()), b"text"], first=3)
