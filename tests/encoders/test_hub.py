"""The first download of an encoder's weights, from a stand-in for the hub."""

import os
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hub_host import hub_host
from huggingface_hub import constants
from photo_host import picture
from safetensors.numpy import save

from puelvis.encoders import encoder, names
from puelvis.encoders.encoder import await_weights
from puelvis.encoders.names import FAST, RESNET18, SIGLIP2, WeightsUnavailable, check_reachable

BODY = np.random.default_rng(0).bytes(300_000)


@pytest.fixture
def stand_in(monkeypatch, tmp_path):
    def start(manner):
        host = stack.enter_context(hub_host(manner, BODY))
        template = host.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", host.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        return host

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(encoder, "_fetches", {})
    with ExitStack() as stack:
        yield start


def fetch():
    return RESNET18.download().read_bytes()


@pytest.mark.parametrize("manner", ["hangs", "refuses"])
def test_a_failing_hub_gives_a_message_and_a_later_try_succeeds(cli, stand_in, monkeypatch, manner):
    host = stand_in(manner)
    Path("triads.csv").write_text("user,item,photo\nu,i,a.png\n")
    picture().save("a.png")
    with monkeypatch.context() as impatient:
        impatient.setattr(names, "PATIENCE", 0.3)
        assert cli("embed", ".").refused("siglip2", "model hub", "--weights", "--encoder fast")
    host.manner = "works"
    assert RESNET18.download().read_bytes() == BODY


def test_a_download_is_made_once(stand_in):
    host = stand_in("works")
    assert fetch() == fetch() == BODY
    assert len(host.downloads) == 1


def test_a_hub_that_is_down_or_switched_off_is_named(stand_in, monkeypatch):
    host = stand_in("works")
    with monkeypatch.context() as offline:
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        with pytest.raises(WeightsUnavailable, match=r"(?i)offline"):
            fetch()
    monkeypatch.setattr(names, "PATIENCE", 0.3)
    host.manner = "hangs"
    with pytest.raises(WeightsUnavailable, match="timed out"):
        check_reachable("org/name")
    host.shutdown()
    host.socket.close()
    with pytest.raises(WeightsUnavailable, match="timm/resnet18"):
        fetch()


def test_a_damaged_file_is_fetched_again_and_never_deleted(stand_in):
    host = stand_in("works")
    with pytest.raises(WeightsUnavailable, match="damaged"):
        RESNET18.load()
    host.manner = "refuses"
    with pytest.raises(WeightsUnavailable, match="503"):
        RESNET18.load()
    assert RESNET18.cached().read_bytes() == BODY
    tensors = {"weight": np.ones(3, np.float32)}
    host.manner, host.body = "works", save(tensors)
    assert replace(RESNET18, checksum=names._checksum(tensors)).load().keys() == {"weight"}


@pytest.mark.parametrize(("disabled", "sent"), [(False, {None, "Bearer mine"}), (True, {None})])
def test_the_token_is_sent_only_where_the_user_allows_it(stand_in, monkeypatch, disabled, sent):
    host = stand_in("works")
    monkeypatch.setenv("HF_TOKEN", "mine")
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", disabled)
    fetch()
    assert host.tokens == sent


def test_a_server_is_not_kept_waiting_and_all_share_one_download(stand_in):
    host = stand_in("hangs")
    for _ in range(3):
        with pytest.raises(WeightsUnavailable, match="not yet"):
            await_weights(FAST, seconds=0.05)
    host.released.set()
    await_weights(FAST, seconds=60)
    await_weights(FAST, seconds=0)
    assert len(host.downloads) == 1

    host.manner = "refuses"
    with pytest.raises(WeightsUnavailable, match="503"):
        await_weights(SIGLIP2, seconds=60, words=True)
    host.manner = "works"
    await_weights(SIGLIP2, seconds=60, words=True)
    assert {Path(path).name for path in host.downloads[-2:]} == {
        "model.safetensors",
        "tokenizer.json",
    }


@pytest.mark.slow
def test_a_hanging_download_does_not_keep_a_process_alive(tmp_path):
    code = (
        "from puelvis.encoders import encoder, names\n"
        "names.PATIENCE = 3600\n"
        "encoder.await_weights(names.FAST, seconds=1)"
    )
    with hub_host("hangs") as host:
        environment = os.environ | {"HF_ENDPOINT": host.url, "HF_HUB_CACHE": str(tmp_path)}
        ended = subprocess.run(
            [sys.executable, "-c", code], env=environment, capture_output=True, timeout=120
        )
    assert (ended.returncode, b"not yet come" in ended.stderr) == (1, True)
