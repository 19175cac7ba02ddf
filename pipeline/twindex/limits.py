"""The sizes past which input is refused or skipped."""

MAX_BITS = 4096
MAX_DIMENSIONS = 65_536
MAX_PIXELS = 300_000_000
MAX_MEMBER_BYTES = 512 << 20  # of one file inside an archive, which is held in memory
MAX_ITEMS = 1_000_000_000
MAX_PICTURE_THRESHOLD = 0.5  # the greatest distance at which `duplicates` lists two pictures
