"""`twindex serve`: the Python API over HTTP, and a page for it. It only reads the index.

A request passes through `connections`, `access` and `routes`. `dispatch` runs its work on the version that
`following` holds open and `warming` has prepared. All but this module and `limits` need the
`serve` extra.
"""
