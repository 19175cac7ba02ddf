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
        Path, typer.Argument(metavar="[DIR]", help="A new or empty folder for the pictures and their index.")
    ] = Path("twindex-demo"),
) -> None:
    """Draw a small collection, index it, and show a search."""
    from twindex.api import build
    from twindex.drawing import draw_collection

    images, index = folder / "images", folder / "demo.twx"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()) and not (folder / _MARK).exists():
            raise InputError(
                f"{folder} holds other files; name a new or empty folder, as in `twindex demo DIR`"
            )
        (folder / _MARK).touch()
        tell(f"Drawing pictures in {images}")
        query = draw_collection(images)[0]
    except OSError as error:
        raise InputError(f"cannot draw in {folder}: {error.strerror}; name another folder") from None
    run_and_report(lambda: build(images, index, labels="folders", progress=progress_display()), as_json=False)
    show()
    search(str(index), [str(query)], k=5)
    show()
    show(f"Try another: {shlex.join(['twindex', 'search', str(index), str(query.with_stem('01'))])}")
