"""The IVF index's model and its training, after the surrogate table of Jin, Wang and Gedeon (2000).

Their network takes the place of IVF's coarse quantizer: each neuron of its bottleneck stands for one list.
`training.fit_table` is the entry point, `table.IvfModel` is its result, and `lists` is the stored layout.
"""
