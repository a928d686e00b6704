"""Our SigLIP against `transformers`. Skipped where its weights cannot be had."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from photo_host import picture

import puelvis
from puelvis import InputError
from puelvis.encoders.attributes import photo_attributes
from puelvis.encoders.names import FAST, SIGLIP, SIGLIP_IMAGE, STAGES, WeightsUnavailable
from puelvis.encoders.torch_encoders import SiglipEncoder
from puelvis.encoders.words import TOKENIZER, encode_words, knows_words

TEXTS = ["a photo of a Pizza!", "", "crème brûlée,  寿司 🍣", "soup and " * 60]


@pytest.fixture(scope="module")
def folder():
    try:
        for name in ("config.json", "preprocessor_config.json", "spiece.model", TOKENIZER):
            SIGLIP_IMAGE.download(name)
        return SIGLIP_IMAGE.download().parent
    except WeightsUnavailable as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def reference(folder):
    transformers = pytest.importorskip("transformers")
    return transformers, transformers.SiglipModel.from_pretrained(folder, use_kernels=False).eval()


@pytest.mark.encoder
@torch.no_grad()
def test_each_stage_of_a_photo_is_what_transformers_gives(timm, folder, reference):
    transformers, model = reference
    pictures = [picture(1, (341, 256)), picture(2, (200, 500))]
    inputs = transformers.SiglipImageProcessorPil.from_pretrained(folder)(
        pictures, return_tensors="pt"
    )
    found = model.vision_model(**inputs, output_hidden_states=True)
    layers = (found.hidden_states[depth] for depth in SiglipEncoder.DEPTHS)
    theirs = [*(torch.layer_norm(t, (768,), eps=1e-6).mean(1) for t in layers), found.pooler_output]
    for dtype, least in [(torch.float32, 0.99999), (torch.float16, 0.999), (None, 0.99)]:
        encoder = SiglipEncoder(None, "cpu", dtype)
        vectors = encoder.encode(list(map(encoder.prepare, pictures)))
        for pair in zip(torch.from_numpy(vectors).split(STAGES[SIGLIP], 1), theirs, strict=True):
            assert torch.cosine_similarity(*pair).min() >= least


@pytest.mark.encoder
@torch.no_grad()
def test_words_are_what_transformers_gives(timm, folder, reference):
    transformers, model = reference
    tokenizer = transformers.SiglipTokenizer(str(folder / "spiece.model"))
    ids = tokenizer(TEXTS, padding="max_length", truncation=True, max_length=64)["input_ids"]
    theirs = torch.nn.functional.normalize(model.text_model(torch.tensor(ids)).pooler_output)
    assert np.allclose(encode_words(SIGLIP, TEXTS), theirs, atol=1e-4)
    assert encode_words(SIGLIP, []).shape == (0, 768)
    assert np.allclose(*encode_words(SIGLIP, ["tea\ud83d", "tea"]), atol=1e-6)


@pytest.mark.encoder
def test_embedded_photos_are_found_by_words(folder, real_data):
    table = puelvis.Dataset.load(real_data / "snacks").triads()
    table = table[table["item"].isin(["banana", "doughnut", "salad"])].groupby("item").head(2)
    table.to_csv("triads.csv", index=False)
    Path("photos").symlink_to(real_data / "snacks/photos")
    assert puelvis.embed(".", encoder="siglip", batch_size=4).encoder == SIGLIP
    dataset = puelvis.Dataset.load(".")
    words = encode_words(SIGLIP, [f"a photo of {item}" for item in dataset.item_ids])
    matches = dataset.features[:][:, dataset.features.content] @ words.T
    assert matches.argmax(1).tolist() == dataset.item.tolist()
    attributes = photo_attributes(dataset)
    assert attributes.pop("text").isna().all()  # Only siglip2 has that head.
    assert attributes.notna().all(axis=None)


@pytest.mark.encoder
def test_words_may_match_most_of_a_site_or_none_of_it(folder, real_data):
    table = puelvis.Dataset.load(real_data / "snacks").triads()
    counts = {"popcorn": 16, "waffle": 4, "grape": 4}
    table = pd.concat(table[table["item"] == item][:count] for item, count in counts.items())
    table.to_csv("triads.csv", index=False)
    Path("photos").symlink_to(real_data / "snacks/photos")
    puelvis.embed(".", encoder="siglip")
    puelvis.train(".", model="centroid", all_data=True, track=False, out="model")
    assert puelvis.topic("model", text="a receipt", name="receipts")["matching"] == 0
    found = puelvis.topic("model", text="popcorn", name="popcorn")
    assert found["items"] == 1 and found["matching"] >= 14


@pytest.mark.encoder
def test_words_from_local_weights_need_the_tokenizer(folder):
    Path("model.safetensors").symlink_to(folder / "model.safetensors")
    with pytest.raises(InputError, match=r"tokenizer\.json"):
        encode_words(SIGLIP, ["tea"], Path.cwd())


def test_another_encoder_says_how_to_get_words():
    assert [knows_words(name) for name in (SIGLIP, FAST, None)] == [True, False, False]
    with pytest.raises(InputError, match="--encoder siglip2"):
        encode_words(FAST, ["tea"])
