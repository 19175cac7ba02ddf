"""The surrogate table's model: under which bits an item is filed, and what their lists hold of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from twindex.numerics import Array, Floats
from twindex.numerics.scaling import Scaling
from twindex.surrogate.frame import Frame
from twindex.surrogate.lists import BIT, CODE_WORDS, FIELDS, RADIUS, ROW
from twindex.surrogate.network import Network


@dataclass(frozen=True)
class Table:
    frame: Frame
    network: Network
    neurons: Floats  # (D, LOCAL_BITS): the weights that all lists share for their local codes
    filed: int

    @cached_property
    def thresholds(self) -> Floats:
        """(bits, LOCAL_BITS): each list cuts the neurons at its own centre, so that its codes differ."""
        return self.network.centres @ self.neurons

    def entries(self, vectors: Array, rows: Array) -> Array:
        """(n * filed, FIELDS + 1) uint32: local code, distance from the centre, row and table bit."""
        points, lost = self.frame.place(vectors)
        bits = self.network.strongest(points, self.filed)
        projected = points @ self.neurons
        entries = np.empty((*bits.shape, FIELDS + 1), np.uint32)
        for rank, bit in enumerate(bits.T):
            code = np.packbits(projected > self.thresholds[bit], axis=1, bitorder="little")
            offsets = points - self.network.centres[bit]
            entries[:, rank, :CODE_WORDS] = code.view("<u4")
            entries[:, rank, RADIUS] = np.sqrt(np.einsum("ij,ij->i", offsets, offsets) + lost).view(np.uint32)
            entries[:, rank, ROW] = rows
            entries[:, rank, BIT] = bit
        return entries.reshape(-1, FIELDS + 1)

    def arrays(self) -> dict[str, Array]:
        """All but the network, which has arrays of its own."""
        scaling, axes = self.frame.scaling, self.frame.axes
        arrays: dict[str, Array] = {
            "centre": scaling.centre,
            "scale": np.array([scaling.scale]),
            "neurons": self.neurons,
            "filed": np.array([self.filed]),
        }
        return arrays if axes is None else {**arrays, "axes": axes}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], network: Network) -> Self:
        frame = Frame(Scaling(arrays["centre"], float(arrays["scale"][0])), arrays.get("axes"))
        return cls(frame, network, arrays["neurons"], int(arrays["filed"][0]))
