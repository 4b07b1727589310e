"""Sums of rows by bucket: a cluster, a level or a random group."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oblong.core.linalg.row_kernels import add_rows, add_to_buckets
from oblong.core.linalg.tiles import row_major_tiles
from oblong.core.linalg.vectors import padded_zeros
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.key_index import KeyIndex
from oblong.core.rows.matrix import read_only
from oblong.core.rows.pieces import Pieces

_ROOM_CELLS = 2**22


def bucket_sums(
    block: Block,
    buckets: Array,
    factors: Array,
    shift: Array,
    n_buckets: int,
    *,
    checked: bool = True,
) -> Array:
    """Sum [1, X, y] less ``shift``, each row times its factor, into that row's bucket.

    If ``buckets`` has several rows, each row of the block goes to a bucket from each.
    """
    buckets = read_only(np.ascontiguousarray(np.atleast_2d(buckets), dtype=np.int64))
    y, factors, width = read_only(block.y), read_only(factors), len(shift) + 1
    if (coded := block.X.coded) is None:
        sums, lanes = padded_zeros(n_buckets, width), padded_zeros(4, width)
        lanes[0, 1 : width - 1], lanes[2, width - 1] = 1.0, 1.0
        lanes[1, :width] = np.append(1.0, -shift)
        for rows, tile in row_major_tiles(block.X):
            add_to_buckets(tile, y, buckets, rows.start, factors, lanes, sums)
        sums = np.ascontiguousarray(sums[:, :width])
    else:
        sums = np.zeros((n_buckets, width))
        for each in buckets:
            cells = each * width + 1 + coded.columns
            np.add.at(sums.reshape(-1), cells.ravel(), (coded.values * factors).ravel())
        places, dense = np.append(coded.places, len(coded)), Block(coded.dense, y)
        own = bucket_sums(dense, buckets, factors, shift[places], n_buckets, checked=False)
        moved = np.flatnonzero(shift)
        sums[:, moved + 1] -= own[:, :1] * shift[moved]
        sums[:, np.append(0, places + 1)] = own
    return checked_sums(sums, block) if checked else sums


def checked_sums(sums: Array, block: Block) -> Array:
    """Sums that are not finite betray a bad cell: name it."""
    if not np.isfinite(np.sum(sums)):
        block.X.check_finite(block.start)
    return sums


@dataclass(frozen=True)
class KeySums:
    """A row of ``sums`` for each of some distinct ``ids``, in order of first appearance."""

    ids: Array
    sums: Array

    def __len__(self) -> int:
        return len(self.ids)

    def add_to(self, totals: Array, positions: Array) -> None:
        add_rows(read_only(self.sums), read_only(positions), totals)

    def in_pieces(self, room: int = 0) -> Pieces["KeySums"]:
        """As a summary to merge. ``room`` is how many entries may wait to be combined."""
        return Pieces((self,), combine_sums, room or _ROOM_CELLS // self.sums.shape[1])


def key_sums(block: Block, ids: Array, factors: Array, shift: Array) -> KeySums:
    """``bucket_sums`` with a bucket for each distinct id."""
    index, buckets = KeyIndex.of(ids.ravel())
    sums = bucket_sums(block, buckets.reshape(ids.shape), factors, shift, len(index.ids))
    return KeySums(index.ids, sums)


def combine_sums(pieces: Sequence[KeySums]) -> KeySums:
    index, positions = KeyIndex.of(np.concatenate([piece.ids for piece in pieces]))
    totals, stop = np.zeros((len(index.ids), pieces[0].sums.shape[1])), 0
    for piece in pieces:
        piece.add_to(totals, positions[stop : (stop := stop + len(piece))])
    return KeySums(index.ids, totals)
