"""The columns that are lagged, filed by unit and period, so that any row can look them up."""

import mmap
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from oblong.core.errors import InputError
from oblong.core.jit import lean_kernel
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.rows.calendar import Calendar
from oblong.core.rows.key_index import KeyIndex
from oblong.core.rows.keys import Keys, stack_keys
from oblong.core.rows.labels import Labels
from oblong.core.rows.matrix import read_only
from oblong.core.rows.passes import merge_all
from oblong.core.rows.pieces import Pieces, merge_each
from oblong.core.rows.variables import Key
from oblong.tables.lags.names import Shift
from oblong.tables.read.cells import Cells
from oblong.tables.read.scan import Scan, Selection
from oblong.tables.read.source import Source

# An index of the pairs present takes some 40 bytes a row, as much as five places in a grid.
_MOST_PLACES_PER_ROW = 5
_MOST_BYTES_IN_MEMORY = 2**26  # A longer column from files is mapped from a temporary one.
_WAITING_KEYS = 2**19  # 4 MB of ids may wait before repeats among them are dropped.


@dataclass(frozen=True)
class _Grid:
    """A place for each unit and period, and one more of each for rows that have none.

    If most places would be empty, ``present`` numbers the others, and the extra one comes last.
    """

    panel: tuple[Key, ...]
    indexes: tuple[KeyIndex, ...]
    present: KeyIndex | None = None

    @property
    def n_periods(self) -> int:
        return len(self.indexes[-1].ids)

    @property
    def size(self) -> int:
        if self.present is not None:
            return len(self.present.ids) + 1
        return (len(self.indexes[0].ids) + 1 if len(self.panel) > 1 else 1) * (self.n_periods + 1)

    def positions(self, cells: Cells) -> Array:
        """Each row's unit and period, or -1 for none. A single series is unit 0."""
        found = np.empty((2, cells.n_rows), dtype=np.int32)
        found[: 2 - len(self.panel)] = 0
        for key, index, own in zip(
            self.panel, self.indexes, found[-len(self.panel) :], strict=True
        ):
            index.find(_keys(key, cells).ids, own)
            for name in key:
                if (is_missing := cells.labels[name].is_missing()).any():
                    own[is_missing] = -1
        return read_only(found)

    def places(self, positions: Array, moved: Array | None = None) -> Array:
        """With each period ``moved`` to another. A unit of -1 wraps round to the last."""
        moved = np.arange(self.n_periods + 1) if moved is None else moved
        _place(positions, read_only(moved), places := np.empty(positions.shape[1], dtype=np.int64))
        if self.present is not None:
            self.present.find(places.copy(), places)
        return places


@lean_kernel
def _place(positions: Array, moved: Array, places: Array) -> None:
    for i in range(len(places)):
        places[i] = positions[0, i] * len(moved) + moved[positions[1, i]]


@dataclass(frozen=True)
class History:
    """``numbers`` and ``codes`` have a value at each place, or NaN. Codes point into ``names``.

    ``earlier`` has, for each count of steps, the period that each period looks back to. In the
    columns ``as_written``, 7.0 is not the label 7.
    """

    grid: _Grid
    calendar: Calendar
    shifts: Mapping[str, Shift]
    earlier: Mapping[int, Array]
    numbers: Mapping[str, Array]
    codes: Mapping[str, Array]
    names: Mapping[str, Labels]
    as_written: frozenset[str] = frozenset()

    @property
    def key_columns(self) -> list[str]:
        return [name for key in self.grid.panel for name in key]

    def release(self) -> None:
        """Give back the memory of the mapped columns. They return from their files when read."""
        for column in (*self.numbers.values(), *self.codes.values()):
            if isinstance(column.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
                column.base.madvise(mmap.MADV_DONTNEED)

    def look_up(
        self, cells: Cells, numbers: Sequence[str], labels: Sequence[str]
    ) -> tuple[dict[str, Array], dict[str, Labels]]:
        """Some shifted columns, for cells that hold the ``key_columns``."""
        keys = {
            name: cells.labels[name].spelled(name in self.as_written) for name in self.key_columns
        }
        positions = self.grid.positions(replace(cells, labels=keys))
        places = {
            steps: self.grid.places(positions, self.earlier[steps])
            for steps in {self.shifts[name].steps for name in (*numbers, *labels)}
        }

        def shifted(name: str, columns: Mapping[str, Array]) -> Array:
            shift = self.shifts[name]
            return np.asarray(columns[shift.column]).take(places[shift.steps])

        def labelled(name: str) -> Labels:
            codes = np.nan_to_num(shifted(name, self.codes), nan=-1).astype(np.int32)
            known = self.names[self.shifts[name].column]
            return Labels(codes, known.names, known.declared)

        found = {name: shifted(name, self.numbers) for name in numbers}
        return found, {name: labelled(name) for name in labels}


def read_history(
    source: Source,
    panel: tuple[Key, ...],
    shifts: Mapping[str, Shift],
    wanted: Selection,
    calendar: Calendar | None,
) -> History | None:
    """From every row that has its unit and period, whatever else it lacks. None if no row has."""
    numbers, labels = (
        list(dict.fromkeys(shifts[name].column for name in names if name in shifts))
        for names in (wanted.numbers, wanted.labels)
    )
    keys = [name for key in panel for name in key]
    optional = frozenset({*numbers, *labels} - {*keys})
    scan = Scan(source, Selection(numbers, list(dict.fromkeys([*keys, *labels])), optional))
    scan.spills = True
    distinct = _distinct_keys(scan, panel)
    if distinct is None:
        return None
    grid = _Grid(panel, tuple(KeyIndex.of(each.ids)[0] for each in distinct))
    if grid.size > _MOST_PLACES_PER_ROW * scan.tally.n_rows:
        present = np.concatenate([places for _, places in _placed(scan, grid)])
        grid = replace(grid, present=KeyIndex.of(present)[0])
    name = ":".join(panel[-1])
    calendar = calendar or Calendar.of(distinct[-1], name)
    times = calendar.times(distinct[-1], name)
    if len(np.unique(times[~np.isnan(times)])) < np.count_nonzero(~np.isnan(times)):
        raise InputError(f"Several values of {name} fall in one period. Spell each in one way.")
    earlier = {
        shift.steps: np.append(calendar.earlier(times, shift.steps), len(times))
        for shift in shifts.values()
    }
    filed = _filed(scan, grid, numbers, labels)
    return History(grid, calendar, shifts, earlier, *filed, scan.codes.names)


def _keys(key: Key, cells: Cells) -> Keys:
    return Keys.of([cells.labels[name] for name in key])


@dataclass(frozen=True)
class _Distinct:
    keys: Keys

    def __len__(self) -> int:
        return len(self.keys.ids)

    @classmethod
    def of(cls, keys: Keys) -> "_Distinct":
        return cls(keys.select(KeyIndex.of(keys.ids)[0].firsts))

    @classmethod
    def combine(cls, pieces: Sequence["_Distinct"]) -> "_Distinct":
        return cls.of(stack_keys([piece.keys for piece in pieces]))


def _distinct_keys(scan: Scan, panel: tuple[Key, ...]) -> list[Keys] | None:
    def summaries() -> Iterator[list[Pieces[_Distinct]]]:
        yield [Pieces((), _Distinct.combine, _WAITING_KEYS) for _ in panel]
        for cells in scan.complete_cells("Finding the periods"):
            *units, periods = (_keys(key, cells) for key in panel)
            found = map(_Distinct.of, [*(Keys(unit.ids, ()) for unit in units), periods])
            yield [Pieces((each,), _Distinct.combine, _WAITING_KEYS) for each in found]

    merged = merge_all(summaries(), merge_each)
    return [pieces.combined().keys for pieces in merged] if merged[0].pieces else None


def _placed(scan: Scan, grid: _Grid) -> Iterator[tuple[Cells, Array]]:
    for cells in scan.complete_cells("Taking lags"):
        yield cells, grid.places(grid.positions(cells))


def _filed(
    scan: Scan, grid: _Grid, numbers: Sequence[str], labels: Sequence[str]
) -> tuple[dict[str, Array], dict[str, Array], dict[str, Labels]]:
    is_frame = not scan.source.paths and scan.source.partitions is None
    is_mapped = not is_frame and 8 * grid.size > _MOST_BYTES_IN_MEMORY
    values = {name: _empty_column(grid.size, is_mapped) for name in numbers}
    codes = {name: _empty_column(grid.size, is_mapped) for name in labels}
    known: dict[str, dict[str, int]] = {name: {} for name in labels}
    declared, is_taken = dict.fromkeys(labels, True), np.zeros(grid.size, dtype=bool)
    for cells, places in _placed(scan, grid):
        is_taken[places] = True
        for name in numbers:
            values[name][places] = cells.numbers[name]
        for name in labels:
            column, seen = cells.labels[name], known[name]
            own = [seen.setdefault(label, len(seen)) for label in column.names]
            codes[name][places] = np.append(own, np.nan)[column.codes]
            declared[name] &= column.declared
    if np.count_nonzero(is_taken) < scan.tally.n_rows:
        _refuse_repeat(scan, grid)
    names = {
        name: Labels(np.empty(0), pl.Series(list(seen), dtype=pl.String), declared[name])
        for name, seen in known.items()
    }
    return values, codes, names


def _empty_column(size: int, is_mapped: bool) -> Array:
    if not is_mapped:
        return np.full(size, np.nan)
    with tempfile.TemporaryFile(prefix="oblong-") as file:
        column = np.memmap(file, np.float64, "w+", shape=size)
    column[:] = np.nan
    return column


def _refuse_repeat(scan: Scan, grid: _Grid) -> None:
    is_taken = np.zeros(grid.size, dtype=bool)
    for cells, places in _placed(scan, grid):
        is_repeat = np.ones(len(places), dtype=bool)
        is_repeat[np.unique(places, return_index=True)[1]] = False
        is_repeat |= is_taken[places]
        is_taken[places] = True
        if is_repeat.any():
            row = int(is_repeat.argmax())
            named = " and ".join(
                f"{name} {cells.labels[name].names_at(slice(row, row + 1))[0]!r}"
                for key in grid.panel
                for name in key
            )
            advice = "Remove the repeat" + (
                "." if len(grid.panel) > 1 else f", or name the unit too in {option('panel')}."
            )
            raise InputError(
                f"{cells.where(row)}: there is already a row for {named}, so a lag would have two "
                f"values. {advice}"
            )
