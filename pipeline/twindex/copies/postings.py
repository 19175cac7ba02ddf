"""Candidate pairs, from posting lists over sketches.

Each table files every view of every item under 32 bits of its sketch, and keeps its lists in the order of
those bits. An entry meets only its few neighbours in that order and the first item of its list, so the work
is linear however crowded a list is. Items are numbered by rank: a lower number is a better keeper.
"""

import numpy as np

from twindex.copies.sketches import GRID, VIEWS, WORDS
from twindex.numerics import Array, kernel
from twindex.numerics.bits import popcount

TABLES = 48
LEADS = 3  # candidates that an item keeps
NO_LEAD = np.iinfo(np.int64).max

_KEY_BITS = 32
_LIST_BITS = 20  # the leading bits, which entries of one list share
_WINDOW = 8
_MOST_GAP = 40  # bits of 192
_EDGES_PER_BIT = 7  # edits flip bits along a sketch's edges, so simple sketches must agree more closely
_SLAB = 1 << 17  # entries whose sketches are gathered at a time
# Rows of the grid that tables draw on in turn. A caption leaves at least one of these alone.
_ROWS = ((0, 13), (3, 16), (0, 8), (8, 16), (2, 14), (4, 12))


def find_leads(sketches: Array, tables: range) -> Array:
    """(n, LEADS) the better-ranked items with the nearest sketches that each item met in those tables.

    A lead is the gap between the sketches, times 2**32, plus the other item. NO_LEAD fills the rest of a row.
    """
    leads = np.full((len(sketches), LEADS), NO_LEAD)
    views = sketches.reshape(-1, WORDS)
    for table in tables:
        entries = _entries(views, _key_bits(table))
        entries.sort()
        for start in range(0, len(entries), _SLAB):
            slab = entries[max(0, start - _WINDOW) : start + _SLAB]
            _scan(slab, views.take(slab.astype(np.uint32), axis=0), leads)
    return leads


@kernel()
def merge_leads(leads: Array, items: Array, more: Array) -> None:
    """Let those items keep the best of their `leads` and their rows of `more`. The order does not matter."""
    for at in range(len(items)):
        for lead in more[at]:
            _offer(leads, items[at], lead)


def lead_items(leads: Array) -> Array:
    """The items that leads name, and -1 for NO_LEAD."""
    return np.where(leads == NO_LEAD, -1, leads & 0xFFFFFFFF)


def _key_bits(table: int) -> Array:
    """The bits that a table files by, each far from those before it, as neighbouring bits tend to agree."""
    top, bottom = _ROWS[table % len(_ROWS)]
    points = np.arange(top * GRID, bottom * GRID)
    # A formula, where a random generator's stream might change with NumPy's release.
    chance = (points + 1) * (2 * table + 1) * 2654435761 % 65521 / 65521
    room, chosen = np.full(len(points), 3.0), []
    for _ in range(_KEY_BITS):
        point = points[np.argmax(np.where(room > 0, room + 2 * chance, -1))]
        room = np.minimum(room, np.hypot(points // GRID - point // GRID, points % GRID - point % GRID))
        chosen.append(point)
    return np.array(chosen, np.uint64)


@kernel()
def _entries(views: Array, bits: Array) -> Array:
    """For each view with any bit set, its key times 2**32 plus its number."""
    # Looking up what each byte adds to the key is quicker than picking out 32 bits.
    parts = np.zeros((8 * WORDS, 256), np.uint32)
    for at, bit in enumerate(bits.astype(np.int64)):
        for value in range(256):
            parts[bit // 8, value] |= (value >> bit % 8 & 1) << (_KEY_BITS - 1 - at)
    entries, count = np.empty(len(views), np.uint64), 0
    for view in range(len(views)):
        key = any_bits = np.uint64(0)
        for word in range(WORDS):
            any_bits |= views[view, word]
            for byte in range(8):
                key |= parts[8 * word + byte, views[view, word] >> np.uint64(8 * byte) & np.uint64(255)]
        entries[count] = key << np.uint64(32) | np.uint64(view)
        count += any_bits != 0
    return entries[:count]


@kernel()
def _scan(entries: Array, views: Array, leads: Array) -> None:
    """Compare sorted entries, whose sketches are `views`."""
    items = (entries & np.uint64(0xFFFFFFFF)).astype(np.int64) // VIEWS
    lists = entries >> np.uint64(64 - _LIST_BITS)
    start = 0
    while start < len(entries):
        head, end = start, start + 1
        while end < len(entries) and lists[end] == lists[start]:
            if items[end] < items[head]:
                head = end
            end += 1
        for at in range(start, end):
            # Meeting the list's best keeper joins up a crowd of copies that is wider than the window.
            for step in range(_WINDOW + 1):
                other = max(at - step, 0) if step else head
                gap = _gap(views, at, other)
                if gap > _MOST_GAP or items[at] == items[other]:
                    continue
                if _EDGES_PER_BIT * gap <= _edges(views, at) + _edges(views, other):
                    _offer(leads, max(items[at], items[other]), gap << 32 | min(items[at], items[other]))
        start = end


@kernel(inline="always")
def _gap(views: Array, first: int, second: int) -> int:
    """The bits that differ, but for those of the worst word, where a caption may be."""
    total = worst = 0
    for word in range(WORDS):
        bits = popcount(views[np.uint64(first), word] ^ views[np.uint64(second), word])
        total, worst = total + bits, max(worst, bits)
    return total - worst


@kernel()
def _edges(views: Array, view: int) -> int:
    """How many neighbouring points of a sketch's grid differ, across or down."""
    count, above = 0, views[view, 0] & np.uint64(0xFFFF)
    for word in range(WORDS):
        rows = views[view, word]
        count += popcount((rows ^ rows >> np.uint64(1)) & np.uint64(0x7FFF_7FFF_7FFF_7FFF))
        count += popcount(rows ^ (rows << np.uint64(GRID) | above))
        above = rows >> np.uint64(64 - GRID)
    return count


@kernel()
def _offer(leads: Array, item: int, lead: int) -> None:
    """Keep an item's leads ascending, with each other item once."""
    if lead >= leads[item, LEADS - 1]:
        return
    at = 0
    while at < LEADS - 1 and (leads[item, at] ^ lead) & 0xFFFFFFFF:
        at += 1
    if lead < leads[item, at]:
        while at and lead < leads[item, at - 1]:
            leads[item, at] = leads[item, at - 1]
            at -= 1
        leads[item, at] = lead
