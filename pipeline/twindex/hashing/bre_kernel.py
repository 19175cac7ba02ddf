"""The inner loop of binary reconstructive embedding."""

from twindex.numerics import Array, kernel


@kernel()
def best_flips(
    order: Array, signs: Array, fields: Array, starts: Array, others: Array, couplings: Array
) -> tuple[int, float]:
    """Flip the items' bits in the given order, and find where along the way the error is lowest.

    The error is s A s / 4, for the (n,) `signs` s of 1 and -1. A is a symmetric matrix in CSR form: row i has
    the values `couplings` in the columns `others`, both from `starts[i]` to `starts[i + 1]`. `signs` and
    `fields`, which is A s, are updated in place through all the flips.

    Returns the number of flips after which the error was lowest, and its change by then (0 or negative).
    """
    total, lowest, count = 0.0, 0.0, 0
    for place in range(len(order)):
        item = order[place]
        sign = signs[item]
        total -= sign * fields[item]
        for pair in range(starts[item], starts[item + 1]):
            fields[others[pair]] -= (sign + sign) * couplings[pair]
        signs[item] = -sign
        if total < lowest:
            lowest, count = total, place + 1
    return count, lowest
