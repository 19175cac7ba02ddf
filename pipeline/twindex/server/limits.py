"""What one request may ask for, and how many may be in progress. docs/server.md states each of these."""

MAX_K = 1_000
MAX_QUERIES = 64  # keys, phrases or vectors in one request
MAX_RESULTS = 10_000  # queries times k
MAX_COLUMNS = 64
MAX_CONDITIONS = 32
MAX_CONDITION_CHARACTERS = 1_000

MAX_HEAD_BYTES = 60_000  # the URL and the headers
MAX_JSON_BYTES = 2 << 20
MAX_UPLOAD_BYTES = 32 << 20
MAX_UPLOAD_PIXELS = 100_000_000

HEAD_SECONDS = 10
BODY_SECONDS = 60
DECODING_SECONDS = 30
STREAM_SECONDS = 30  # that a thumbnail waits for a compressed tar or a large Parquet row group
IDLE_SECONDS = 75  # between requests: longer than a load balancer's usual 60, so that it closes first

MAX_CONNECTIONS = 900  # below the usual limit of 1,024 open files
MAX_SEARCHES = 64
MAX_UPLOADS = 32  # counted from their first byte; while they are decoded, they count as searches too
MAX_THUMBNAILS = 512
MAX_STREAM_THUMBNAILS = 128  # that wait for a compressed tar or a large Parquet row group


class Refusal(Exception):
    """Ends a request with an HTTP status, and a message that says what to do."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers


class Quota:
    """A context that at most `most` requests are in; any more are refused at once. For one thread only."""

    def __init__(self, most: int, things: str) -> None:
        self._most, self._things = most, things
        self.used = 0

    def __enter__(self) -> None:
        if self.used >= self._most:
            message = f"the server is busy with {self._most} {self._things}; try again in a moment"
            raise Refusal(503, message, {"retry-after": "1"})
        self.used += 1

    def __exit__(self, *_: object) -> None:
        self.used -= 1
