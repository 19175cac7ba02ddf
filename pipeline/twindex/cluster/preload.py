"""Imported by the process that workers are forked from, so that they start with their libraries loaded."""

import gc
import logging
from importlib import import_module

_MODULES = ("twindex.cluster.tasks", "twindex.stages.pipeline", "twindex.hamming", "scipy.linalg", "pandas")

# Imports make little garbage, and a collection in a worker would copy the pages that it shares.
gc.disable()
for _module in _MODULES:
    import_module(_module)
gc.freeze()
gc.enable()
logging.disable()  # the driver reports every failure itself
