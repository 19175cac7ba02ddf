"""Queries over one version of an index.

`index.Index` checks the arguments, `queries` turns files into features, and `rankings` chooses among IVF
search (`ivf`, over `lists`), `exact` search, Hamming search and the paper's `surrogate` ranking.
`ground_truth` and `calibration` serve the build, which sets the probes and the shortlist.
"""
