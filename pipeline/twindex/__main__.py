"""`python -m twindex` is the `twindex` command."""

from twindex.cli import main

main()
