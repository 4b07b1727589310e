"""Cutting a count of rows or columns into consecutive ranges."""


def ranges_of(length: int, count: int) -> list[slice]:
    """Ranges of ``length`` items that cover ``count``. The last may be shorter."""
    return [slice(start, min(start + length, count)) for start in range(0, count, length)]


def ranges_within(cells: int, count: int, width: int, fewest: int = 1) -> list[slice]:
    """The same for items of ``width`` numbers, so that a range holds about so many ``cells``."""
    return ranges_of(max(fewest, cells // max(width, 1)), count)
