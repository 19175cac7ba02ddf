"""Queries over one version of an index.

`index.Index` checks the arguments, `queries` turns files into features, and `rankings` chooses among IVF
search (`ivf`, over `lists`), `exact` search, Hamming search and the paper's `surrogate` ranking.
`filters` narrows any of them: `where` makes one from `conditions`, through `matching`, on the keys, labels
and metadata in `items`. `lookup` finds an item by its key, and `hits` holds the results.
`rules` says when a query stops probing and re-ranking; `ground_truth`, `calibration` and `recall` serve the
build, which calibrates that.
"""
