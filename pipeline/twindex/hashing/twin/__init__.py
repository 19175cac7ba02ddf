"""The twin hasher (Emara, Fakhr and Abdelhalim, 2016), whose equations the docstrings cite by number.

A neuron is a hyperplane with a threshold, and gives one bit of a code. The paper's "twins" are two copies of
the same neurons, which encode the two items of a pair. Training draws a pool of random neurons (`pool`),
selects some by a simple score (`fast`), tunes their thresholds (`pso`), selects again (`ga`), and then trains
their weights (`training`). `graph` joins the stages as tasks.

In shapes, n is the rows of the sample, k their dimensions after any PCA, J the neurons in the pool, M the
bits of the code, and H the units of the hidden layer.
"""
