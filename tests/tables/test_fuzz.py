"""Generated input gets a right result or an InputError, never any other exception."""

import contextlib
import csv
import io

import numpy as np
import pandas as pd
from hypothesis import HealthCheck, given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import oblong
from oblong.tables.read.cells import ReadOptions
from oblong.tables.read.delimited import open_delimited
from oblong.tables.read.source import Source

many = settings(max_examples=250, suppress_health_check=list(HealthCheck))
PIECES = [*',;\t|"\n\n\r #.-1205xy\0é', "\r\n", "NA", "y,x\n", "1,2\n", "3,5\n", "\ufeff", "Total"]
WORDS = [
    *"abgk~+-*:/()(),.01 2^`'{}[]=<|%",
    *["log(", "C(", "I(", "poly(", "bs(", "cr(", "scale(", "center(", "np.", "df=4", "**", "'x'"],
]


def read(content, numbers, labels):
    source = Source([open_delimited("t.csv", content, ReadOptions())])
    return [chunk.read(*positions) for chunk, positions in source.chunks(numbers, labels)]


@many
@given(
    st.sampled_from(["", "y,x\n", "y;x\n1;2\n", "x,z,y\n1,2,3\n"]),
    st.lists(st.sampled_from(PIECES)),
)
def test_any_text(tmp_path, start, pieces):
    (path := tmp_path / "t.csv").write_bytes((start + "".join(pieces)).encode())
    with contextlib.suppress(oblong.InputError):
        assert oblong.fit("y ~ x", path).summary().n_obs > 0


@many
@given(
    rows=st.lists(
        st.tuples(
            st.none() | st.floats(-1e9, 1e9),
            st.text('ab ,;\t"\n', max_size=4).map("<{}>".format),
            st.integers(-999, 999),
        ),
        min_size=2,
    ),
    titles=st.lists(st.sampled_from([[], ["Title"], ["Made on", "", "", ""], ["# note"]])),
    separator=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_written_tables_read_back(rows, titles, separator, ending, quoting):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting)
    rows = [(0.5, "<>", 0), *rows]
    writer.writerows([*titles, ["x", "g", "k", "other"], *((*row, "z") for row in rows)])
    [cells] = read(text.getvalue().encode(), ["x", "k"], ["g"])
    x, g, k = zip(*rows, strict=True)
    assert_array_equal(cells.numbers["x"], np.array(x, dtype=float))
    assert_array_equal(cells.numbers["k"], k)
    assert_array_equal(cells.labels["g"].text(), g)


@many
@given(st.lists(st.sampled_from(WORDS), max_size=9), st.sampled_from(["", ")", ", 3)"]))
def test_any_formula_that_fits_survives_saving(tmp_path, words, ending):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(1, 2, (40, 3)), columns=["y", "a", "b"])
    data = data.assign(g=["x", "z"] * 20, k=np.arange(40) % 3)
    try:
        model = oblong.fit(f"y ~ a + {''.join(words)}{ending}", data)
        expected = model.predict(data)
        oblong.save(model, tmp_path / "m.npz")
    except oblong.InputError:
        return
    assert_allclose(oblong.load(tmp_path / "m.npz").predict(data), expected)
