"""Chooses between the CPU and a GPU."""

import logging
import re

from puelvis.core.errors import InputError

log = logging.getLogger(__name__)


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
