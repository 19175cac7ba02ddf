"""`twindex export`"""

from typing import Annotated

import typer

from twindex.cli.options import IndexPath, check_order
from twindex.cli.progress import progress_display
from twindex.cli.text import counted, show


def export(
    index: IndexPath,
    file: Annotated[str, typer.Argument(metavar="FILE.h5", help="The HDF5 file to write.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")] = False,
) -> None:
    """Write the keys, labels, codes and features to an HDF5 file, which can itself be indexed."""
    from twindex.api import export

    check_order(index, file, "export INDEX FILE.h5")
    items = export(index, file, overwrite=overwrite, progress=progress_display())
    show(f"Wrote {counted(items, 'item')} to {file}.")
