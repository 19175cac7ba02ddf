"""Names that hold no pictures of the user's own: hidden files, snapshots, bins and preview caches.

Each rule needs a name that only software would choose. A folder called `Cache`, `Previews` or `Thumbnails`
is ignored only directly inside a photo manager's own folder.
"""

import re
from functools import lru_cache

_ANYWHERE = re.compile(
    r"\..*"
    r"|__macosx|\$recycle\.bin|system volume information|lost\+found|network trash folder"
    r"|@eadir|\#recycle|\#snapshot|@sharesnap"  # Synology
    r"|@recycle|@recently-snapshot|@__thumb|@transcode"  # QNAP
    r"|~snapshot|~snapsht|@gmt-\d{4}(\.\d\d){2}-\d\d(\.\d\d){2}"  # NetApp, and shadow copies over SMB
    r"|.*\.lrdata|.*\.lrcat-data"  # Lightroom
    r"|ipod photo cache",
    re.DOTALL,
)
_INSIDE = (
    (
        (".photoslibrary", ".photolibrary", ".migratedphotolibrary", ".aplibrary"),  # Apple's
        re.compile("resources|private|database|thumbnails|previews"),
    ),
    (("captureone", ".cocatalog"), re.compile(r"cache|settings\d*")),
)


@lru_cache(256)  # every member of an archive asks about its folders
def is_ignored_folder(name: str, parent: str) -> bool:
    """`parent` is the name or path of the folder that holds it, without a final slash."""
    name, parent = name.lower(), parent.lower()
    return bool(_ANYWHERE.fullmatch(name)) or any(
        parent.endswith(owners) and derived.fullmatch(name) for owners, derived in _INSIDE
    )


def is_ignored_path(path: str, root: str = "") -> bool:
    """Whether a path below `root` is a hidden file, or lies in an ignored folder. A folder's ends in "/"."""
    *folders, name = path.split("/")
    return name.startswith(".") or any(map(is_ignored_folder, folders, [root, *folders]))
