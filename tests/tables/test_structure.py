"""The quick looks at a table's text, each against a plain and slow one."""

import csv
import io
import re

import numpy as np
import polars as pl
import pytest

from oblong.tables.read import structure
from oblong.tables.read.fields import Splitter
from oblong.tables.read.sample import clear_kinds
from oblong.tables.read.spelling import Spelling

CELLS = ["1", "2.5", "word", '"a"', '"a,b"', '"a""b"', '"a\nb"', '"a,b,\nc,d"', "x" * 70]
SLIPS = ['"', 'a"b', '"a"b', ' "a"', "1,2", "\n", "", '""', " "]


def random_chunks(n_chunks):
    rng = np.random.default_rng(0)
    for _ in range(n_chunks):
        cells = rng.choice(CELLS, (rng.integers(1, 12), 3), p=[0.14] * 7 + [0.005, 0.015])
        for _ in range(rng.integers(3)):
            cells.flat[rng.integers(cells.size)] = rng.choice(SLIPS)
        yield "".join(",".join(row) + rng.choice(["\n", "\r\n"]) for row in cells), len(cells)


def is_regular_by_pattern(text, n_rows):
    field = r'(?:(?:"[^"]*")+|[^",\n]*)'
    quoted = re.findall(r'"[^"]*"', text)
    swallows = any("\n" in cell and cell.count(",") + cell.count("\n") >= 3 for cell in quoted)
    return not swallows and bool(
        re.fullmatch(rf"(?:{field},{field},{field}\r?\n){{{n_rows}}}", text)
    )


@pytest.fixture(autouse=True)
def short_steps(monkeypatch):
    monkeypatch.setattr(structure, "_STEP", 40)


def test_regular_chunks_are_those_that_the_grammar_of_csv_allows():
    answers = []
    for text, n_rows in random_chunks(600):
        answers.append(structure.is_regular(text.encode(), ",", 3, n_rows))
        assert answers[-1] == is_regular_by_pattern(text, n_rows), text
    assert 0.3 < np.mean(answers) < 0.7


def test_a_long_row_does_not_make_up_for_a_short_one():
    assert not structure.is_regular(b"1,2\n3,4,5,6\n", ",", 3, 2)


def test_no_empty_field_is_overlooked():
    for text, n_rows in random_chunks(400):
        if is_regular_by_pattern(text, n_rows):
            cells = [cell.strip() for row in csv.reader(io.StringIO(text)) for cell in row]
            assert all(cells) or structure.has_empty_field(text.encode(), ","), text
    assert not structure.has_empty_field(b'"a",NA,"b c"\r\n"d",1,"e"\r\n', ",")


def test_lines_are_split_at_once_as_they_are_field_by_field():
    splitter = Splitter(",")
    for text, _ in random_chunks(400):
        assert list(splitter.split(text)) == list(splitter._field_by_field(text)), text


def test_kinds_by_the_sample_are_those_by_parsing():
    words = [
        "1",
        "2.5",
        "",
        "NA",
        "true",
        "-inf",
        "Infinity",
        "a",
        "1e3",
        "1,5",
        "\N{MINUS SIGN}1e2",
    ]
    words += ["1-9", "3:2", "1 000", "none", "e"]
    rng, spelling = np.random.default_rng(0), Spelling(is_text=True)
    cells = np.array([rng.choice(rng.choice(words, 3), 5) for _ in range(300)]).T
    columns = {str(k): k for k in range(300)}
    clear = clear_kinds(pl.Series(cells.ravel()), 300, columns, spelling)
    assert len(clear) > 100
    assert clear.items() <= spelling.tell_kinds(pl.DataFrame(cells, list(columns)), columns).items()
