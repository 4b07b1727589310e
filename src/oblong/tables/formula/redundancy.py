"""Which categories in each term give up a level, so that no term repeats what earlier ones span."""

from collections.abc import Collection, Iterator, Sequence
from itertools import combinations

from oblong.core.errors import InputError

# A product of factors by label, each with whether it is reduced: coded without its reference.
Piece = dict[str, bool]

_MAX_CATEGORIES_IN_TERM = 8  # A term has 2⁸ pieces then, and joining them takes cubic time.


def full_rank_pieces(
    terms: Sequence[Sequence[str]], spanning: Collection[str], intercept: bool
) -> Iterator[list[Piece]]:
    """The pieces of each term. A factor in ``spanning`` has columns that sum to a constant.

    Coded in full, such a factor spans both the constant and its reduced self. So a term spans one
    space for each subset of them, and it contributes those that are new.
    """
    spanned: set[frozenset[str]] = {frozenset()} if intercept else set()
    for term in terms:
        categories = [label for label in term if label in spanning]
        if len(categories) > _MAX_CATEGORIES_IN_TERM:
            raise InputError(f"A term can combine at most {_MAX_CATEGORIES_IN_TERM} categories.")
        pieces = []
        for size in range(len(categories) + 1):
            for subset in combinations(categories, size):
                piece = {
                    factor: factor in subset
                    for factor in term
                    if factor in subset or factor not in spanning
                }
                if frozenset(piece) not in spanned:
                    spanned.add(frozenset(piece))
                    pieces.append(piece)
        yield _joined(pieces)


def _joined(pieces: list[Piece]) -> list[Piece]:
    """A piece, and the same times a reduced category, are together that category in full."""
    for larger in sorted(pieces, key=len):
        for smaller in pieces:
            extra = larger.items() - smaller.items()
            if len(larger) == len(smaller) + 1 and len(extra) == 1:
                [(label, is_reduced)] = extra
                if is_reduced:
                    others = [
                        piece for piece in pieces if piece is not larger and piece is not smaller
                    ]
                    return _joined([*others, larger | {label: False}])
    return sorted(pieces, key=len)
