"""Queries over one version of an index.

`index.Index` checks the arguments, `queries` turns files into features, and `rankings` chooses among IVF
search (`ivf`, over `lists`), `exact` search, Hamming search and the paper's `surrogate` ranking.
`filters` narrows any of them. `rules` says when a query stops probing and re-ranking; `ground_truth`,
`calibration` and `recall` serve the build, which calibrates that.
"""
