from contextlib import suppress

import pytest
import torch


@pytest.fixture(scope="session")
def timm():
    """A torchvision built for another torch fails only over two operators that timm never uses."""
    if "+cpu" in torch.__version__:
        for name in ("nms", "qnms"):
            with suppress(RuntimeError):
                torch.library.define(
                    f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor"
                )
    return pytest.importorskip("timm")
