"""`twindex export`"""

from typing import Annotated

import typer

from twindex.cli.options import IndexPath, check_order
from twindex.cli.progress import progress_display
from twindex.cli.text import counted, show


def export(
    index: IndexPath,
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="The .parquet or .h5 file to write, or an s3:// URL.")
    ],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")] = False,
) -> None:
    """Write every item's key, label, code, vector and features to a file; to Parquet, its metadata too."""
    from twindex.api import export

    check_order(index, file, "export INDEX FILE")
    items = export(index, file, overwrite=overwrite, progress=progress_display())
    show(f"Wrote {counted(items, 'item')} to {file}.")
