"""What one request, and all of them together, may ask of a worker. docs/serving.md lists these."""

MAX_K = 1000
MAX_PAIRS = 10_000
MAX_PICKS = 100_000
"""Pairs times k, in one batch."""
MAX_PAGE = 1000
"""One user's pairs under `page_variety`, which cannot be sliced. Fewer with long lists."""
MAX_LISTED = 10_000
MAX_LISTED_IN = {"history": 1000, "liked": 1000}
"""Entries of a list."""
MAX_NEW_QUERIES = 32
"""Of one request: the different words that have to be encoded."""
MAX_EVENTS = 10_000
MAX_OWN_PHOTOS = 200
MAX_OWN_PIXELS = 1_000_000_000
"""Of all the images of one request."""
MAX_SIDE = 2048

MAX_HEAD_BYTES = 2**16
HEAD_TOO_LONG = "The URL and headers are too long. POST takes long lists."
MAX_BODY_BYTES = 64 * 2**20
MAX_OPEN_BODY_BYTES = 2**20
"""On a route that needs no token."""
MAX_VALUES = 1_000_000
"""In a JSON body. Parsed, each takes some 40 bytes, however short its text."""
MAX_KEYS = 200_000

# A request within all of these is small: it never waits, and is never refused for lack of room.
SMALL_BYTES = 2**15
SMALL_K = 30
SMALL_PICKS = 400
SMALL_LISTED = 200
"""Entries of all its lists."""
SMALL_CANDIDATES = 50_000
"""Photos of all its items."""

# A request beyond one of these is huge, and only a few such are worked on at a time.
HUGE_BYTES = 2**19
HUGE_PICKS = 3000
MAX_HUGE_REQUESTS = 4

MAX_HELD_BYTES = 256 * 2**20
"""Of all the bodies and answers that are on their way."""
SMALL_PIXELS = 16_000_000
"""Pictures up to this size are decoded side by side, and larger ones one at a time."""
MAX_WAITING = 128

MAX_CONNECTIONS = 900
"""With our own files, this stays under the usual limit of 1,024 open files."""
PATIENCE_SECONDS = 10
READING_PATIENCE_SECONDS = 60
"""Longer, since a reader's own buffers hide its progress for a while."""
LEAST_BYTES_A_SECOND = 10_000
KEEP_ALIVE_SECONDS = 75
"""Longer than the 60 of most proxies, so that it is they who close an idle connection."""
SHUTDOWN_SECONDS = 5
HUNG_WORKER_SECONDS = 60
PHOTO_CACHE_SECONDS = 60
PICTURE_CACHE_BYTES = 32 * 2**20
