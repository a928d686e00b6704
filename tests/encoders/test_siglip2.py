"""The default encoder against `transformers`, and its heads. Skipped without its weights."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib import get_data_path
from photo_host import picture
from PIL import Image, ImageDraw, ImageFont

import puelvis
from puelvis.encoders.attributes import photo_attributes
from puelvis.encoders.encoder import Siglip2Encoder, shared_encoder
from puelvis.encoders.names import SIGLIP2, SIGLIP2_IMAGE, WeightsUnavailable
from puelvis.encoders.siglip2 import POSITIONS, ImageTower
from puelvis.encoders.words import TOKENIZER, encode_words

pytestmark = pytest.mark.encoder
PORTRAIT = Path(get_data_path(), "sample_data/grace_hopper.jpg")


@pytest.fixture(scope="module")
def folder():
    try:
        for name in ("config.json", "tokenizer_config.json", TOKENIZER):
            SIGLIP2_IMAGE.download(name)
        return SIGLIP2_IMAGE.download().parent
    except WeightsUnavailable as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def transformers(timm):
    return pytest.importorskip("transformers")


@torch.no_grad()
def test_each_stage_is_what_transformers_gives_for_those_patches(folder, transformers):
    model = transformers.SiglipVisionModel.from_pretrained(folder, use_kernels=False).eval()
    model = getattr(model, "vision_model", model)
    chosen = [14 * row + column for row in POSITIONS for column in POSITIONS]
    model.embeddings.position_ids = torch.tensor([chosen])
    encoder = shared_encoder(SIGLIP2, None)
    prepared = np.stack([encoder.prepare(Image.open(PORTRAIT)), encoder.prepare(picture())])
    found = model(torch.tensor(prepared).permute(0, 3, 1, 2) / 127.5 - 1, output_hidden_states=True)
    layers = (found.hidden_states[depth] for depth in Siglip2Encoder.DEPTHS)
    theirs = [*(torch.layer_norm(t, (768,), eps=1e-6).mean(1) for t in layers), found.pooler_output]
    floats = ImageTower(SIGLIP2_IMAGE.load(), {}, Siglip2Encoder.DEPTHS)
    # Rounding costs more on the second picture, which is only blurs of colour.
    for vectors, least in [(floats(prepared), 0.99999), (encoder.encode(prepared), [0.97, 0.94])]:
        for pair in zip(torch.from_numpy(vectors).split(768, 1), theirs, strict=True):
            assert (torch.cosine_similarity(*pair) >= torch.tensor(least)).all()


@torch.no_grad()
def test_words_are_what_transformers_gives(folder, transformers):
    texts = ["a photo of a Pizza!", "", "crème brûlée,  寿司 🍣", "soup and " * 60]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    lower = [text.lower() for text in texts]  # As the model was trained.
    ids = tokenizer(lower, padding="max_length", truncation=True, max_length=64)["input_ids"]
    model = transformers.SiglipTextModel.from_pretrained(folder, use_kernels=False).eval()
    theirs = torch.nn.functional.normalize(model(torch.tensor(ids)).pooler_output)
    assert np.allclose(encode_words(SIGLIP2, texts), theirs, atol=1e-4)


def test_the_name_gives_the_same_vector_for_good_in_any_batch(folder):
    """If these lengths must change, the encoder needs a new name."""
    encoder = shared_encoder(SIGLIP2, None)
    prepared = [encoder.prepare(picture(seed, (400, 300))) for seed in range(3)]
    vectors = encoder.encode(prepared)
    lengths = np.linalg.norm(vectors[0].reshape(4, -1), axis=1)
    assert lengths == pytest.approx([16.25, 17.19, 19.55, 1.0], rel=1e-2)
    assert np.array_equal(encoder.encode(prepared[1:2]), vectors[1:2])


def embed(photos):
    names = [f"{number:02}.png" for number in range(len(photos))]
    for name, photo in zip(names, photos, strict=True):
        photo.save(name)
    pd.DataFrame({"user": "u", "item": "i", "photo": names}).to_csv("triads.csv", index=False)
    assert puelvis.embed(".").encoder == SIGLIP2
    return puelvis.Dataset.load(".")


def test_a_person_and_a_menu_are_found(folder):
    menu = Image.new("RGB", (400, 560), "ivory")
    lines = "MENU\n\n" + "Tomato soup ...... 4.50\nGrilled fish ..... 12.00\n" * 6
    ImageDraw.Draw(menu).text((40, 30), lines, "black", ImageFont.load_default(28))
    attributes = photo_attributes(embed([Image.open(PORTRAIT), menu]))
    assert (attributes[["person", "text"]] > 0.5).to_numpy().tolist() == [[1, 0], [0, 1]]


def test_words_find_their_photos_and_text_over_them_is_noticed(folder, real_data):
    table, kinds = pd.read_csv(real_data / "snacks/triads.csv"), ["banana", "doughnut", "salad"]
    files = [table["photo"][table["item"] == kind].iloc[-1] for kind in kinds]
    photos = [Image.open(real_data / "snacks" / file).convert("RGB") for file in files]
    adverts = [photo.copy() for photo in photos]
    for advert in adverts:
        font = ImageFont.load_default(32)
        ImageDraw.Draw(advert).text((12, 12), "HALF PRICE", "white", font, stroke_width=1)
    dataset = embed(photos + adverts)
    words = encode_words(SIGLIP2, [f"a photo of {kind}" for kind in kinds])
    matches = dataset.features[:3][:, dataset.features.content] @ words.T
    assert matches.argmax(1).tolist() == [0, 1, 2]
    assert (photo_attributes(dataset)["text"] > 0.5).tolist() == [False] * 3 + [True] * 3
