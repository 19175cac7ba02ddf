"""The inner loops of the fitness and of FAST. Plain loops over words, which LLVM vectorises where it can."""

import numpy as np

from twindex.numerics import Array, kernel
from twindex.numerics.bits import popcount


@kernel()
def pack(levels: Array, chosen: Array, thresholds: Array, byte: Array, words: Array) -> None:
    """Write the chosen neurons' codes into zeroed (words, n) uint64. `byte` is zeroed (n,) scratch."""
    for bit in range(len(chosen)):
        row, threshold, flag = levels[chosen[bit]], thresholds[chosen[bit]], np.uint8(1 << (bit & 7))
        # Gathering eight neurons in bytes first puts eight times as many items in a vector register.
        for item in range(len(row)):
            byte[item] |= flag if row[item] >= threshold else np.uint8(0)
        if bit & 7 == 7 or bit == len(chosen) - 1:
            word, shift = words[bit >> 6], np.uint64(bit & 56)
            for item in range(len(row)):
                word[item] |= np.uint64(byte[item]) << shift
                byte[item] = 0


@kernel()
def pair_distances(words: Array, first_query: int, partners: Array, distances: Array) -> None:
    """Add to (Q, K) distances the bits in which item `first_query + q` differs from `partners[q, k]`."""
    for index in range(len(words)):
        word = words[index]
        for query in range(len(partners)):
            own, others, found = word[first_query + query], partners[query], distances[query]
            for k in range(len(others)):
                found[k] += popcount(own ^ word[others[k]])


@kernel()
def tally(distances: Array, relevant: Array, weights: Array, counts: Array) -> None:
    """Add each of the (Q, K) pairs' weight to `counts[distance, relevant]`."""
    for query in range(len(distances)):
        found, flags = distances[query], relevant[query]
        for k in range(len(found)):
            counts[found[k], flags[k]] += weights[k]


@kernel()
def total_reach(distances: Array, weights: Array, rank: int, counts: Array) -> int:
    """The sum over queries of the distance to the `rank`-th nearest. `counts` is (bits + 1,) scratch."""
    total = 0
    for query in range(len(distances)):
        found = distances[query]
        for k in range(len(found)):
            counts[found[k]] += weights[k]
        seen = 0
        for radius in range(len(counts)):
            seen += counts[radius]
            counts[radius] = 0
            total += seen < rank
    return total


@kernel()
def mark_partings(levels: Array, pairs: Array, targets: Array, changes: Array) -> None:
    """Fill zeroed (J, 257) `changes`, whose running sums are the targets of the pairs that a threshold parts.

    It parts a pair when it is above the lower level and not above the higher. Column 0 is threshold -128.
    """
    for neuron in range(len(levels)):
        row, steps = levels[neuron], changes[neuron]
        for pair in range(len(pairs)):
            left, right = row[pairs[pair, 0]], row[pairs[pair, 1]]
            steps[min(left, right) + 129] += targets[pair]
            steps[max(left, right) + 129] -= targets[pair]


@kernel()
def pick_unlike(words: Array, limit: int, apart: Array, likeness: Array, picked: Array) -> None:
    """Pick the first neurons whose |agreements - disagreements| with each earlier pick is within `limit`.

    `words` is (words, J): each neuron's outputs on 64 items a word. When no neuron is within the limit, the
    least alike is taken. `apart` and `likeness` are zeroed (J,) scratch.
    """
    items = 64 * len(words)
    for place in range(len(picked)):
        best = 0
        for neuron in range(len(likeness)):
            if likeness[neuron] < likeness[best]:
                best = neuron
            if likeness[best] <= limit:
                break
        picked[place] = best
        for index in range(len(words)):
            word, own = words[index], words[index, best]
            for neuron in range(len(word)):
                apart[neuron] += popcount(own ^ word[neuron])
        for neuron in range(len(likeness)):
            likeness[neuron] = max(likeness[neuron], abs(items - 2 * apart[neuron]))
            apart[neuron] = 0
        likeness[best] = items + 1
