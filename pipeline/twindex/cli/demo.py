"""`twindex demo`"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from twindex.cli.build import run_and_report
from twindex.cli.progress import progress_display
from twindex.cli.search import search
from twindex.cli.text import show, tell
from twindex.errors import InputError

_MARK = ".twindex-demo"


def demo(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A new or empty folder for the pictures and their index.")
    ] = Path("twindex-demo"),
) -> None:
    """Draw a small collection, index it, show a search, and write a gallery."""
    from twindex.api import build
    from twindex.api import open as open_index
    from twindex.drawing import draw_collection
    from twindex.reports.galleries import write_search

    images, index, gallery = folder / "images", folder / "demo.twx", folder / "gallery.html"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()) and not (folder / _MARK).exists():
            raise InputError(
                f"{folder} holds other files; name a new or empty folder, as in `twindex demo DIR`"
            )
        (folder / _MARK).touch()
        tell(f"Drawing pictures in {images}")
        paths = draw_collection(images)
    except OSError as error:
        raise InputError(f"cannot draw in {folder}: {error.strerror}; name another folder") from None
    run_and_report(lambda: build(images, index, labels="folders", progress=progress_display()), as_json=False)
    queries = [path for path in paths if path.name == paths[0].name]  # one of each kind of scene
    query = queries[0]
    show()
    search(str(index), [str(query)], k=5)
    show()
    show(f"Try another: {shlex.join(['twindex', 'search', str(index), str(query.with_stem('01'))])}")
    opened = open_index(index)
    write_search(gallery, opened.snapshot, opened.search(queries, k=5, thumbnails=True))
    show(f"Open the gallery in a browser: {gallery.absolute()}")
