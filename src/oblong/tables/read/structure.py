"""Where the fields and rows of delimited text end, found without parsing it.

Each kind of byte becomes a string of bits, so that one operation serves 64 bytes. A byte is inside
quotes if the exclusive or of the quote bits up to it is 1, as in Langdale and Lemire (2019),
"Parsing gigabytes of JSON per second".
"""

from collections.abc import Callable, Iterator

import numpy as np

from oblong.core.records import Array

_QUOTE, _NEWLINE, _RETURN, _SPACE, _TAB = b'"\n\r \t'
_STEP = 2**17  # Bytes that stay in the CPU's cache from one array operation to the next.


def _pieces(data: bytes, overlap: int = 0) -> Iterator[Array]:
    codes = np.frombuffer(data, np.uint8)
    return (codes[k : k + _STEP + overlap] for k in range(0, len(codes), _STEP))


def count_bytes(data: bytes, character: str) -> int:
    """Ten times as fast as ``bytes.count``, and it releases the GIL."""
    return sum(int(np.count_nonzero(piece == ord(character))) for piece in _pieces(data))


def _any_start(data: bytes, separator: str, test: Callable[[Array, Array], Array]) -> bool:
    """Whether the first two bytes of any field, after its blanks or quote, pass a test."""
    pieces = [np.frombuffer(b"\n" + data[:2] + b"  ", np.uint8)[:3], *_pieces(data, 2)]
    # Line ends, blanks and quotes all come before the other printing characters.
    return any(
        (
            ((piece[:-2] == ord(separator)) | (piece[:-2] <= _QUOTE)) & test(piece[1:-1], piece[2:])
        ).any()
        for piece in pieces
    )


def has_padded_number(data: bytes, separator: str) -> bool:
    """Whether some field may start as 007 and +7 do."""

    def is_padded(first: Array, second: Array) -> Array:
        return (first == ord("0")) & (second - ord("0") < 10) | (first == ord("+"))

    return _any_start(data, separator, is_padded)


def has_empty_field(data: bytes, separator: str) -> bool:
    """Whether some field may hold nothing but blanks, in quotes or not."""
    has_quotes = b'"' in data
    for piece in _pieces(data, 1):
        is_edge = (piece == ord(separator)) | (piece <= _SPACE)
        if (is_edge[:-1] & is_edge[1:] & (piece[:-1] != _RETURN)).any():
            return True
        if has_quotes:
            is_padding = (piece == _QUOTE) | (piece == _SPACE) | (piece == _TAB)
            is_padding &= piece != ord(separator)
            if (is_padding[:-1] & is_padding[1:]).any():
                return True
    return data.startswith((separator.encode(), b" "))


def _bits(data: bytes, *wanted: int) -> Array:
    """For each wanted byte, words whose bit k of word j says whether byte 64 j + k is that one."""
    bits = np.zeros((len(wanted), 8 * (len(data) // 64 + 1)), np.uint8)
    for k, piece in enumerate(_pieces(data)):
        for row, byte in zip(bits, wanted, strict=True):
            packed = np.packbits(piece == byte, bitorder="little")
            row[k * _STEP // 8 :][: len(packed)] = packed
    return bits.view("<u8")


def _positions(bits: Array) -> Array:
    found = []
    for k in range(0, 64 * len(bits), _STEP):
        piece = bits.view(np.uint8)[k // 8 : (k + _STEP) // 8]
        found.append(k + np.unpackbits(piece, bitorder="little").view(bool).nonzero()[0])
    return np.concatenate(found)


def _count_before(bits: Array, positions: Array) -> Array:
    words = positions >> 6
    through_word = np.cumsum(np.bitwise_count(bits), dtype=np.intp)[words]
    return through_word - np.bitwise_count(bits[words] >> (positions & 63).astype(np.uint64))


def _inside(quotes: Array) -> Array:
    """The bytes from each opening quote up to its closing one, which is left out."""
    inside = quotes.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        inside ^= inside << shift
    inside[1:] ^= -np.bitwise_xor.accumulate(inside[:-1] >> 63)
    return inside


def _are_around_fields(opening: Array, closing: Array, before: Array, after: Array) -> bool:
    """Whether each opening quote follows a byte of ``before``, and ``after`` follows each other."""
    follows, precedes = before << 1, after >> 1
    follows[0] |= 1
    follows[1:] |= before[:-1] >> 63
    precedes[:-1] |= after[1:] << 63
    return not ((opening & ~follows).any() or (closing & ~precedes).any())


def is_regular(
    data: bytes, separator: str, width: int, n_rows: int, may_be_short: bool = True
) -> bool:
    """Whether every row has ``width`` fields, with quotes only around whole fields.

    Unless some row ``may_be_short``, a long one shows in the count of all the fields.
    """
    ends, breaks = _bits(data, ord(separator), _NEWLINE)
    ends |= breaks
    if b'"' in data:
        [quotes] = _bits(data, _QUOTE)
        inside, edges = _inside(quotes), ends | quotes
        opening, closing = quotes & inside, quotes & ~inside
        after = edges | _bits(data, _RETURN)[0] if b"\r" in data else edges
        if inside[-1] >> 63 or not _are_around_fields(opening, closing, edges, after):
            return False
        if width > 1 and (breaks & inside).any():
            first, last = _positions(opening), _positions(closing)
            n_ends, n_breaks = (
                _count_before(bits, last) - _count_before(bits, first) for bits in (ends, breaks)
            )
            # To swallow a row, a quoted field must hold a line break and a row's separators.
            if ((n_ends >= width) & (n_breaks > 0)).any():
                return False
        ends, breaks = ends & ~inside, breaks & ~inside
    if not may_be_short:
        return int(np.bitwise_count(ends).sum()) == n_rows * width
    n_ends = _count_before(ends, np.append(_positions(breaks), len(data)))
    return np.array_equal(n_ends, np.append(np.arange(1, n_rows + 1) * width - 1, n_rows * width))
