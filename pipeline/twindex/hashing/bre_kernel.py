"""The inner loop of binary reconstructive embedding."""

from twindex.numerics import Array, kernel


@kernel()
def best_flips(
    order: Array, signs: Array, fields: Array, starts: Array, others: Array, couplings: Array
) -> tuple[int, float]:
    """Flip the items' signs in this order. Returns how many flips left s A s / 4 lowest, and by how much.

    A is sparse and symmetric: row i has `couplings` at `others`, from `starts[i]`. `fields` is kept at A s.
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
