"""Lets a server ask for an encoder's weights without waiting on the model hub."""

import threading
from concurrent.futures import Future
from pathlib import Path

from puelvis.encoders import names
from puelvis.encoders.encoder import shared_encoder
from puelvis.encoders.weights import FILE, RESNET18, WeightsUnavailable
from puelvis.encoders.words import TOKENIZER, knows_words

_fetches: dict[tuple[str, bool], Future[object]] = {}
_lock = threading.Lock()


def await_weights(
    encoder: str | None, weights: Path | None = None, seconds: float = 2, *, words: bool = False
) -> None:
    """Return once photos, or words, can be encoded without the hub; at once if they can already.

    Otherwise raise `WeightsUnavailable` within `seconds`. The download then goes on, in one
    thread that delays no exit. One that has failed starts again at the next call.
    """
    if weights or encoder is None or encoder in names.UNNAMED:
        return
    if published := (names.OURS | {names.PLAIN_RESNET: RESNET18}).get(encoder):
        files = [TOKENIZER, FILE] if words and knows_words(encoder) else [FILE]
        if all(map(published.cached, files)):
            return

    def fetch(outcome: Future[object]) -> None:
        try:
            outcome.set_result(
                [*map(published.download, files)] if published else shared_encoder(encoder, None)
            )
        except Exception as error:
            outcome.set_exception(error)

    with _lock:
        pending = _fetches.get((encoder, words))
        if not pending or (pending.done() and (published or pending.exception())):
            pending = _fetches[encoder, words] = Future()
            # An executor's threads would be waited for at exit.
            threading.Thread(target=fetch, args=[pending], daemon=True).start()
    try:
        pending.result(seconds)
    except TimeoutError:
        raise WeightsUnavailable(
            f"The weights of {encoder} have not yet come from the model hub. Try again shortly, or "
            "name a local copy with --weights."
        ) from None
