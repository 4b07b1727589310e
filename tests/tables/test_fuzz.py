"""Generated input gets a right result or an InputError, never any other exception."""

import csv
import io
from collections import Counter

import numpy as np
import pandas as pd
from hypothesis import HealthCheck, example, given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import oblong
from oblong.tables.read.cells import ReadOptions
from oblong.tables.read.delimited import open_delimited
from oblong.tables.read.source import Source

many = settings(max_examples=250, suppress_health_check=list(HealthCheck))
PIECES = [*',;\t|"\n\n\r #.-1205xy\0é', "\r\n", "NA", "y,x\n", "1,2\n", "3,5\n", "\ufeff", "Total"]
# Each start of a file, with the number of rows that it holds.
STARTS = {"": 0, "y,x\n": 0, "y;x\n" + "1;2\n3;1\n" * 9: 18, "x,z,y\n" + "1,2,3\n2,a,5\n" * 9: 18}
WORDS = [
    *"abgk~+-*:/()(),.01 2^`'{}[]=<|%",
    *["log(", "C(", "I(", "poly(", "bs(", "cr(", "scale(", "center(", "np.", "df=4", "**", "'x'"],
]


def read(content, numbers, labels):
    source = Source([open_delimited("t.csv", content, ReadOptions())])
    return [chunk.read(*positions) for chunk, positions in source.chunks(numbers, labels)]


def test_any_text(tmp_path):
    """Refusing everything would not do: the rows of a sound table above the noise are fitted."""
    outcomes = Counter()

    @many
    @given(st.sampled_from(list(STARTS)), st.lists(st.sampled_from(PIECES)))
    def fit(start, pieces):
        (path := tmp_path / "t.csv").write_bytes((start + "".join(pieces)).encode())
        try:
            n_rows = oblong.fit("y ~ x", path).summary().n_obs
        except oblong.InputError:
            assert pieces or not STARTS[start]
            outcomes["refused"] += 1
        else:
            assert STARTS[start] <= n_rows <= STARTS[start] + len(pieces)
            outcomes["fitted"] += 1

    fit()
    assert min(outcomes["fitted"], outcomes["refused"]) >= 25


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


def test_any_formula_that_fits_survives_saving(tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(1, 2, (40, 3)), columns=["y", "a", "b"])
    data = data.assign(g=["x", "z"] * 20, k=np.arange(40) % 3)
    fitted = []

    @many
    @given(st.lists(st.sampled_from(WORDS), max_size=9), st.sampled_from(["", ")", ", 3)"]))
    @example(["poly(", "b"], ", 3)")
    @example(["g", "*", "log(", "b"], ")")
    def fit(words, ending):
        try:
            model = oblong.fit(formula := f"y ~ a + {''.join(words)}{ending}", data)
            expected = model.predict(data)
            oblong.save(model, tmp_path / "m.npz")
        except oblong.InputError:
            return
        assert_allclose(oblong.load(tmp_path / "m.npz").predict(data), expected)
        fitted.append(formula)

    fit()
    assert {"y ~ a + poly(b, 3)", "y ~ a + g*log(b)"} < set(fitted)
