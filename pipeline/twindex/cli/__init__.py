"""The `twindex` command: parse, call, print. Heavy libraries are imported by the command that needs them."""

import gc
import io
import logging
import os
import sys
from typing import Annotated

import typer

from twindex.cli import (
    build,
    demo,
    duplicates,
    evaluate,
    export,
    inspect,
    neighbours,
    run,
    search,
    serve,
    upkeep,
)
from twindex.cli.signals import Stopped, stop_on_signals
from twindex.cli.text import tell
from twindex.errors import TwindexError
from twindex.version import VERSION

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (
    demo.demo,
    build.index,
    run.run,
    search.search,
    serve.serve,
    duplicates.duplicates,
    neighbours.neighbours,
    inspect.info,
    evaluate.evaluate,
    export.export,
    upkeep.versions,
    upkeep.rollback,
    upkeep.verify,
    upkeep.compact,
    upkeep.gc,
):
    app.command()(_command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"twindex {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the release and exit."),
    ] = False,
) -> None:
    """Index image collections, and search them by similarity."""


def main() -> None:
    _replace_closed_streams()
    stop_on_signals()
    logging.disable()  # Dask logs a traceback for each failure that the run handles or reports itself
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the locale cannot spell
    try:
        _run()
    except (TwindexError, OSError) as error:
        tell(f"Error: {error}")
        sys.exit(1)
    except Stopped as stopped:
        tell(f"Stopped by {stopped}. The index is whole. A build goes on from here if you run it again.")
        sys.exit(1)
    except MemoryError:
        tell("Error: out of memory; use fewer workers or queries at once, or a larger machine")
        sys.exit(1)
    finally:
        gc.freeze()  # spares the exit a search for garbage among all of Dask's and numba's objects


def _replace_closed_streams() -> None:
    """Python makes a closed stream None, and `print` would then put messages among the results."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_WRONLY), "w", errors="backslashreplace"))


def _run() -> None:
    try:
        app(prog_name="twindex")
    finally:
        try:
            print(end="", flush=True)
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit would try again
            if not isinstance(error, BrokenPipeError):  # as with `| head`
                raise
