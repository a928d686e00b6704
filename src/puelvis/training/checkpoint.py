"""The state of one phase after an epoch: enough to go on as if it had never stopped."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from puelvis.core.errors import log
from puelvis.io.files import atomic, check_format

FORMAT = 1
_STATE = "course"
"""The stored name of the fit state."""


@dataclass
class FitState:
    """How a phase has gone so far."""

    epochs: int = 0
    finished: bool = False
    losses: list[float] = field(default_factory=list)
    best_epoch: int = 0
    best: dict[str, float] = field(default_factory=dict)
    """The validation metrics of the best epoch."""
    cost: dict[str, float] = field(default_factory=dict, compare=False)
    """The time and the memory so far. The checkpoints of earlier releases lack it."""


@dataclass(frozen=True)
class Checkpoint:
    state: FitState
    weights: dict[str, Tensor]
    optimiser: dict[int, dict[str, Tensor]]
    """Random state is not stored: each epoch derives its own from the seed."""

    def save(self, path: Path) -> None:
        tensors = {f"weights/{name}": tensor for name, tensor in self.weights.items()}
        for number, slots in self.optimiser.items():
            tensors |= {f"optimiser/{number}/{name}": tensor for name, tensor in slots.items()}
        fields = asdict(self.state)
        cost, state = json.dumps(fields.pop("cost")), json.dumps(fields)
        checksum = _checksum(tensors, state)
        metadata = {"format": str(FORMAT), _STATE: state, "cost": cost, "crc32": checksum}
        save_tensors(path, tensors, metadata)

    @classmethod
    def load(cls, path: Path) -> "Checkpoint | None":
        """Return None where there is none, or a damaged one."""
        if not path.exists():
            return None
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                check_format(metadata, FORMAT, path)
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            cost = json.loads(metadata.get("cost", "{}"))
            whole = metadata["crc32"] == _checksum(tensors, metadata[_STATE])
        except (SafetensorError, KeyError, json.JSONDecodeError):
            whole = False
        if not whole:
            log.warning(f"{path} is damaged, so this phase starts again from its first epoch.")
            return None
        checkpoint = cls(FitState(**json.loads(metadata[_STATE]), cost=cost), {}, {})
        for name, tensor in tensors.items():
            kind, _, name = name.partition("/")
            if kind == "weights":
                checkpoint.weights[name] = tensor
            else:
                number, _, name = name.partition("/")
                checkpoint.optimiser.setdefault(int(number), {})[name] = tensor
        return checkpoint


def save_tensors(
    path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None
) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with atomic(path) as scratch:
        scratch.touch()
        mode = scratch.stat().st_mode
        try:
            save_file(plain, scratch, metadata)
        except SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from error
        scratch.chmod(mode)  # safetensors leaves its file readable by its owner alone.


def _checksum(tensors: dict[str, Tensor], state: str) -> str:
    crc = zlib.crc32(state.encode())
    for name in sorted(tensors):
        data = tensors[name].detach().cpu().reshape(-1).view(torch.uint8).numpy().data
        crc = zlib.crc32(data, zlib.crc32(name.encode(), crc))
    return str(crc)
