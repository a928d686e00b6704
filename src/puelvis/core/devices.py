"""Chooses between the CPU and a GPU, and says where bfloat16 does not pay."""

import re
import time
from functools import cache

from puelvis.core.errors import InputError, log


def device_for(accelerator: str = "auto", devices: int = 1) -> str:
    """Return "cpu" or "cuda". With "auto", a GPU that this PyTorch cannot use is passed over."""
    import torch

    if accelerator == "cpu":
        return "cpu"
    if not torch.cuda.is_available():
        if accelerator == "cuda":
            raise InputError("--accelerator cuda: PyTorch finds no GPU on this machine.")
        return "cpu"
    major, minor = torch.cuda.get_device_capability()
    built_for = [int(n) for n in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    if 10 * major + minor < min(built_for, default=0):
        problem = f"This PyTorch has no kernels for the GPU (sm_{major}{minor})"
        if accelerator == "cuda":
            raise InputError(f"{problem}. Install a build that has, or use --accelerator cpu.")
        log.warning(f"{problem}, so the CPU is used.")
        return "cpu"
    if devices > (found := torch.cuda.device_count()):
        raise InputError(
            f"--devices {devices}: this machine's GPUs number {found}. Lower it, or use "
            "--accelerator cpu."
        )
    return "cuda"


def check_precision(device: str) -> None:
    """Warn where products in bfloat16 are no faster than in float32."""
    import torch

    if device == "cuda":
        pays = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        pays = _product_seconds("bfloat16") < _product_seconds("float32")
    if not pays:
        log.warning(
            f"This {'GPU' if device == 'cuda' else 'CPU'} has no fast bfloat16, so "
            "--precision bf16-mixed is slower here than the default. Leave it out."
        )


@cache
def _product_seconds(dtype: str) -> float:
    """A processor's flags do not say whether this build of PyTorch makes use of them."""
    import torch

    matrix, times = torch.ones(384, 384, dtype=getattr(torch, dtype)), []
    for _ in range(6):
        start = time.perf_counter()
        matrix @ matrix.T
        times.append(time.perf_counter() - start)
    return min(times)
