"""Compression that only adds: what several rows of a block have in common is summed once.

A *term* is a neighbour or the sum of two terms, and holds the set of rows that still use it as bits. The two
terms with the most rows in common are joined, again and again. Then the sums that save too little are undone.
"""

from __future__ import annotations

import numpy as np

from fanin.graph.optimizer.lines import MOST_PARTIAL_SUMS, PARTIAL, Lines
from fanin.native.compiled import compiled, count_bits

_FEWEST_COMMON_ROWS = 2
# A term looks for its partner among so many of the next ones, which keeps the time linear.
_WINDOW = 1024
# A neighbour that is read this often is first copied next to the partial sums, aligned and already scaled.
_USES_WORTH_A_COPY = 6


def share_sums(pointers: np.ndarray, neighbors: np.ndarray, scratch: np.ndarray, alpha: int) -> Lines:
    """The lines for the rows between `pointers`. `scratch` is all -1, with an item for each neighbour."""
    rows, edges = len(pointers) - 1, int(pointers[-1] - pointers[0])
    # Each join saves at least one entry, so there are fewer joins than edges.
    users = np.empty((2 * edges, -(-rows // 64)), np.int64)
    parts = np.empty((2 * edges, 2), np.int64)
    leaves = _find_neighbors(pointers, neighbors, scratch, users, parts)
    terms = _join(users, parts, leaves)
    users, parts = users[:terms], parts[:terms]

    starts, row_terms = _terms_by_row(users, rows)
    is_kept, first_user = _worth_keeping(starts, row_terms, parts, leaves, alpha)
    # A partial sum comes just before the first row that needs it, so that it is still in the cache.
    kept = np.flatnonzero(is_kept)
    sequence = np.concatenate([kept, terms + np.arange(rows)])
    sequence = sequence[np.argsort(np.concatenate([first_user[kept], np.arange(rows)]), kind="stable")]
    ends, entries = _spell_out(sequence, starts, row_terms, parts, leaves, edges)
    return Lines(np.maximum(sequence - terms, -1), ends, entries)


@compiled
def _find_neighbors(
    pointers: np.ndarray, neighbors: np.ndarray, term_of: np.ndarray, users: np.ndarray, parts: np.ndarray
) -> int:
    """Makes a term for each neighbour, and another for each time that one row repeats it."""
    leaves = 0
    latest_copy = np.empty(len(parts), np.int64)
    for row in range(len(pointers) - 1):
        word, bit = row >> 6, 1 << (row & 63)
        for edge in range(pointers[row], pointers[row + 1]):
            neighbor = neighbors[edge]
            first = term = term_of[neighbor]
            is_repeat = first >= 0 and users[first, word] & bit != 0
            if is_repeat:
                term = parts[latest_copy[first], 1]
            if term < 0:
                term, leaves = leaves, leaves + 1
                parts[term, 0], parts[term, 1] = neighbor, -1
                for other in range(users.shape[1]):
                    users[term, other] = 0
                if is_repeat:
                    parts[latest_copy[first], 1] = term
                else:
                    first = term_of[neighbor] = term
            latest_copy[first] = term
            users[term, word] |= bit
    for term in range(leaves):
        term_of[parts[term, 0]] = -1
    return leaves


@compiled
def _join(users: np.ndarray, parts: np.ndarray, leaves: int) -> int:
    """Joins terms in rounds, each at most once a round, which keeps the sums balanced and so shallow."""
    words, terms, enough = users.shape[1], leaves, 0
    count, following = np.empty(len(parts), np.int64), np.empty(len(parts), np.int64)
    for term in range(leaves):
        count[term], following[term] = 0, term + 1 if term + 1 < leaves else -1
        for word in range(words):
            count[term] += count_bits(users[term, word])
        enough = max(enough, count[term] * 7 // 8)
    open_terms, open_counts = np.empty(len(parts), np.int64), np.empty(len(parts), np.int64)
    open_users, common = np.empty((words, len(parts)), np.int64), np.empty(_WINDOW, np.int64)

    while enough >= _FEWEST_COMMON_ROWS:
        size = term = 0
        while term >= 0:
            if count[term] >= enough:
                open_terms[size], open_counts[size] = term, count[term]
                for word in range(words):
                    open_users[word, size] = users[term, word]
                size += 1
            term = following[term]
        before = terms
        for place in range(size - 1):
            if open_terms[place] < 0:
                continue
            left, window = open_terms[place], min(size - place - 1, _WINDOW)
            for i in range(window):
                common[i] = 0
            for word in range(words):
                own = users[left, word]
                if own:
                    others = open_users[word, place + 1 :]
                    for i in range(window):
                        common[i] += count_bits(own & others[i])
            # The most rows in common; then the fewest other rows; then the nearest.
            best, counts = 0, open_counts[place + 1 :]
            for i in range(window):
                best = max(best, (common[i] << 32) + ((0xFFFF - counts[i]) << 16) + (0xFFFF - i))
            if best >> 32 < enough:
                continue
            partner = place + 1 + 0xFFFF - (best & 0xFFFF)
            right, open_terms[partner] = open_terms[partner], -1
            for word in range(words):
                both = users[terms, word] = users[left, word] & users[right, word]
                users[left, word] ^= both
                users[right, word] ^= both
                open_users[word, partner] = 0
            parts[terms, 0], parts[terms, 1], count[terms] = left, right, best >> 32
            count[left] -= count[terms]
            count[right] -= count[terms]
            following[terms], following[left] = following[left], terms
            terms += 1
        if (terms - before) * 8 <= size:
            enough = enough * 3 // 4
    return terms


@compiled
def _terms_by_row(users: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray]:
    starts, found = np.zeros(rows + 2, np.int64), np.empty(0, np.int64)
    for is_placing in range(2):
        for term in range(len(users)):
            for word in range(users.shape[1]):
                bits = users[term, word]
                while bits:
                    row = 64 * word + count_bits(~bits & (bits - 1))
                    bits &= bits - 1
                    if is_placing:
                        found[starts[row + 1]] = term
                    starts[row + 2 - is_placing] += 1
        if not is_placing:
            for row in range(rows):
                starts[row + 2] += starts[row + 1]
            found = np.empty(starts[-1], np.int64)
    return starts[:-1], found


@compiled
def _worth_keeping(
    starts: np.ndarray, row_terms: np.ndarray, parts: np.ndarray, leaves: int, alpha: int
) -> tuple[np.ndarray, np.ndarray]:
    """Which terms get a line of their own, and the first row that needs each."""
    terms, kept = len(parts), 0
    uses, first_user = np.zeros(terms, np.int64), np.empty(terms, np.int64)
    entries, is_kept = np.empty(terms, np.int64), np.zeros(terms, np.int64)
    for term in range(terms):
        first_user[term], entries[term] = len(starts), 1
        if term >= leaves:
            uses[parts[term, 0]] += 1
            uses[parts[term, 1]] += 1
    for row in range(len(starts) - 1):
        for at in range(starts[row], starts[row + 1]):
            uses[row_terms[at]] += 1
            first_user[row_terms[at]] = min(first_user[row_terms[at]], row)
    for term in range(leaves, terms):
        size = entries[parts[term, 0]] + entries[parts[term, 1]]
        if size * uses[term] - size - uses[term] > alpha and kept < MOST_PARTIAL_SUMS:
            is_kept[term], kept = 1, kept + 1
        else:
            entries[term] = size
    for term in range(terms - 1, -1, -1):
        if term >= leaves:
            for side in range(2):
                part = parts[term, side]
                first_user[part] = min(first_user[part], first_user[term])
                uses[part] += 0 if is_kept[term] else uses[term] - 1
        elif uses[term] >= _USES_WORTH_A_COPY and kept < MOST_PARTIAL_SUMS:
            is_kept[term], kept = 1, kept + 1
    return is_kept, first_user


@compiled
def _spell_out(
    sequence: np.ndarray,
    starts: np.ndarray,
    row_terms: np.ndarray,
    parts: np.ndarray,
    leaves: int,
    edges: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Each line's entries: the terms that have a line already, and the neighbours under the others."""
    terms, size = len(parts), 0
    ends, entries = np.zeros(len(sequence) + 1, np.int64), np.empty(edges + leaves, np.int64)
    name, stack = np.zeros(terms, np.int64), np.empty(terms + 1, np.int64)
    for line in range(len(sequence)):
        item, height = sequence[line], 1
        stack[0] = item
        if item >= terms:
            height = starts[item - terms + 1] - starts[item - terms]
            for i in range(height):
                stack[i] = row_terms[starts[item - terms + 1] - 1 - i]
        while height:
            height -= 1
            term = stack[height]
            if name[term] or term < leaves:
                entries[size] = name[term] if name[term] else parts[term, 0]
                size += 1
            else:
                stack[height], stack[height + 1] = parts[term, 1], parts[term, 0]
                height += 2
        ends[line + 1] = size
        if item < terms:
            name[item] = PARTIAL + line
    return ends, entries[:size]
