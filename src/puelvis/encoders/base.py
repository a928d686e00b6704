"""What `embed` asks of an encoder."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from PIL import Image

from puelvis.core.arrays import FloatArray
from puelvis.encoders.pixels import SIDE


class Encoder(ABC):
    """Safe to call from many threads."""

    side = SIDE
    """A picture must be decoded with sides of at least this, if it has them."""
    lanes = 1
    """How many calls of `encode` at once keep the machine busy."""

    @abstractmethod
    def prepare(self, picture: Image.Image) -> np.ndarray:
        """Resize one picture to the network's input."""

    @abstractmethod
    def encode(self, prepared: Sequence[np.ndarray]) -> FloatArray:
        """Return (pictures, width)."""
