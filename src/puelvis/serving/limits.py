"""What one request, and all of them together, may ask of a worker. docs/serving.md lists these."""

MAX_K = 1000
MAX_PAIRS = 10_000
MAX_PICKS = 100_000
"""Pairs times k, in one batch."""
MAX_LISTED = 10_000
"""Photos in `exclude` or `among`."""
MAX_LIKED = 1000
MAX_OWN_PHOTOS = 200
MAX_OWN_PIXELS = 1_000_000_000
"""Of all the images of one request."""
MAX_WIDTH = 2048

MAX_HEAD_BYTES = 2**16
MAX_BODY_BYTES = 64 * 2**20
MAX_VALUES = 1_000_000
"""In a JSON body. Parsed, each takes some 40 bytes, however short its text."""
MAX_KEYS = 3 * MAX_PAIRS
SMALL_BYTES = 2**15
"""A body or an answer up to this size never waits, and is never refused for lack of room."""
MAX_HELD_BYTES = 256 * 2**20
"""Of all the larger bodies and answers that are on their way."""
SMALL_PIXELS = 16_000_000
"""Pictures up to this size are decoded two at a time, and larger ones alone."""
MAX_WAITING = 128

MAX_CONNECTIONS = 900
"""With our own files, this stays under the usual limit of 1,024 open files."""
PATIENCE_SECONDS = 10
LEAST_BYTES_A_SECOND = 10_000
SHUTDOWN_SECONDS = 5
PHOTO_CACHE_SECONDS = 60
