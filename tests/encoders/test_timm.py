"""Encoders that come from timm. Skipped without it."""

from pathlib import Path

import numpy as np
import pytest
import torch
from photo_host import picture
from safetensors.torch import save_file

from puelvis import Dataset, InputError, embed
from puelvis.encoders.encoder import load_encoder
from puelvis.encoders.names import PLAIN_RESNET
from puelvis.encoders.torch_encoders import TimmEncoder

pytestmark = pytest.mark.encoder


def vectors(encoder):
    sizes = [(341, 256), (256, 387), (60, 50), (3000, 100)]
    return encoder.encode([encoder.prepare(picture(1, size)) for size in sizes])


def test_our_resnet_gives_what_timm_gives(timm):
    ours, theirs = load_encoder(PLAIN_RESNET), TimmEncoder(PLAIN_RESNET, None, "cpu")
    assert not isinstance(ours, TimmEncoder)
    assert np.allclose(vectors(ours), vectors(theirs), atol=1e-3)


def test_the_papers_encoder_gives_what_timm_gives(timm):
    Path("triads.csv").write_text("user,item,photo\nu,i,a.png\n")
    (photo := picture(1, (341, 256))).save("a.png")
    assert embed(".", encoder="paper").encoder == "inception_resnet_v2.tf_in1k"
    model = timm.create_model("inception_resnet_v2.tf_in1k", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    expected = model(transform(photo)[None]).detach()
    assert expected.shape == (1, 1536)
    assert np.allclose(Dataset.load(".").features[:], expected, atol=1e-3)


def test_local_weights_are_used_and_foreign_ones_refused(timm):
    model = timm.create_model("resnet18").eval()
    torch.save({"state_dict": model.state_dict()}, "own.pth")
    encoder = load_encoder(PLAIN_RESNET, Path("own.pth"))
    prepared = encoder.prepare(picture())
    model.reset_classifier(0)
    expected = model(torch.from_numpy(prepared).permute(2, 0, 1)[None]).detach()
    assert np.allclose(encoder.encode([prepared]), expected, atol=1e-4)

    foreign = {
        "lacks 'conv1.weight'": {f"backbone.{k}": v for k, v in model.state_dict().items()},
        "lacks 'layer1.1": timm.create_model("resnet18", layers=(1, 1, 1, 1)).state_dict(),
        "larger network": timm.create_model("resnet34").state_dict(),
    }
    for why, weights in foreign.items():
        save_file(weights, "foreign.safetensors")
        with pytest.raises(InputError, match=why):
            load_encoder(PLAIN_RESNET, Path("foreign.safetensors"))
    with pytest.raises(InputError, match="timm has no model"):
        load_encoder("resnet-eighteen")


def test_a_model_that_returns_tokens_is_pooled(timm, monkeypatch):
    model = timm.create_model("test_vit", num_classes=0, global_pool="")
    monkeypatch.setattr(timm, "create_model", lambda *arguments, **options: model)
    assert vectors(load_encoder("test_vit")).shape == (4, model.num_features)


def test_a_revision_on_the_hub_is_loaded(timm):
    named = load_encoder(f"hf-hub:timm/{PLAIN_RESNET}@main")
    assert np.allclose(vectors(named), vectors(load_encoder(PLAIN_RESNET)), atol=1e-3)
