"""Encodes the photos that a request brings."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from puelvis.core.arrays import FloatArray
from puelvis.core.errors import InputError
from puelvis.encoders.encoder import encode_photos
from puelvis.io.images import UnreadablePhoto, pixels_to_decode
from puelvis.site.serving import limits
from puelvis.site.serving.state import AppState
from puelvis.site.serving.waiting import await_weights

_ENCODERS_SIDE = 512


async def encoded(state: AppState, encoder: str | None, images: Sequence[bytes]) -> FloatArray:
    admission, vectors = state.admission, []
    sizes = await admission.files.run(partial(_sizes, images))
    await admission.weights.run(partial(await_weights, encoder, state.weights))
    # One at a time, so that other requests' pictures get their turn in between.
    for number, (image, pixels) in enumerate(zip(images, sizes, strict=True)):
        work = partial(encode_photos, encoder, state.weights, [image], [f"image {number}"])
        threads = admission.uploads if pixels <= limits.SMALL_PIXELS else admission.large_pictures
        vectors.append(await threads.run(work))
    return np.concatenate(vectors)


def _sizes(images: Sequence[bytes]) -> list[int]:
    sizes = []
    for number, image in enumerate(images):
        try:
            sizes.append(pixels_to_decode(image, _ENCODERS_SIDE))
        except UnreadablePhoto as error:
            raise InputError(f"Cannot read image {number}: {error}.") from error
    if sum(sizes) > limits.MAX_OWN_PIXELS:
        raise InputError(f"The images may have {limits.MAX_OWN_PIXELS:,} pixels in all.")
    return sizes
