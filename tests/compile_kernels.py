"""Fill the cache of compiled kernels: `python -m tests.compile_kernels`.

Without this, every test process and every Dask worker that needs a kernel early on compiles it for itself.
"""

import tempfile
from pathlib import Path

import numpy as np

import twindex
from tests.support import clustered


def main():
    with tempfile.TemporaryDirectory() as folder:
        # The twin hasher's kernels, and through the calibration those of the exact search and the IVF search.
        twindex.build(clustered(3000), Path(folder, "x.twx"), workers=1, bits=16)
    codes = np.random.default_rng(0).integers(256, size=(20_000, 8), dtype=np.uint8)
    for queries in (1, 100):  # a batch has kernels of its own
        twindex.hamming.top_k(codes, codes[:queries], 5)
    twindex.hamming.within(codes, codes[:1], 5)


if __name__ == "__main__":
    main()
