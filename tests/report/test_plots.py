import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import oblong
from oblong.simulate import tall_regression


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_every_model_draws_with_awkward_names(choice):
    names = [f"_$\\x{j}^$ <b>" for j in range(choice.X.shape[1])]
    model = choice.estimator.fit(pd.DataFrame(choice.X, columns=names), choice.y)
    axes = np.ravel(oblong.plot(model))
    axes[0].figure.set_layout_engine("none")  # The layout is slow, and reads no further text.
    axes[0].figure.savefig(io.BytesIO(), format="svg")
    assert all(ax.get_title("left") and ax.has_data() for ax in axes)


def test_coefficients_are_drawn_where_tidy_puts_them():
    data = tall_regression(200, 2)
    model, ax = oblong.LeastSquares().fit(data.X, data.y), Figure().add_subplot()
    assert oblong.plot(model, ax) is ax
    lines, points = ax.collections
    table = model.tidy()[1:]
    assert labels(ax) == ["x0", "x1"]
    assert_allclose(points.get_offsets()[:, 0], table.estimate)
    assert_allclose(np.array(lines.get_segments())[:, :, 0], table[["conf_low", "conf_high"]])


def test_many_terms_are_cut_to_the_clearest():
    data = tall_regression(1000, 300)
    ax = oblong.plot(oblong.LeastSquares().fit(data.X, data.y + 9 * data.X[:, 150]))
    assert len(labels(ax)) == 20
    assert "x150" in labels(ax)
    assert "20 of 300" in ax.get_title("left")


def test_many_residuals_are_all_counted_and_few_are_drawn():
    data = tall_regression(300_000, 2)
    model = oblong.LeastSquares().fit(data.X, data.y)
    density, quantiles = oblong.plot(model, data=data.X, y=data.y)
    assert density.images[0].get_array().sum() == 300_000
    points, residuals = quantiles.collections[0].get_offsets(), data.y - model.predict(data.X)
    assert len(points) <= 600
    assert_allclose(points[[0, -1], 1], [residuals.min(), residuals.max()])


def test_a_formula_model_finds_its_own_response():
    frame = pd.DataFrame({"y": [1, 3, np.nan, 9, 20, 7], "x": [0, 1, 2, np.nan, 3, 2.5]})
    model = oblong.fit("log(y) ~ x", frame)
    points = oblong.plot(model, kind="residuals", data=frame).collections[0].get_offsets()
    assert_allclose(points.sum(axis=1), np.log(frame.dropna().y))


def test_bad_requests_say_why():
    data = tall_regression(50, 2)
    model = oblong.LeastSquares().fit(data.X, data.y)
    for options, cause in [
        ({"kind": "scree"}, "one of 'coefficients'"),
        ({"data": data.X}, "pass y"),
        ({"ax": Figure().subplots(2)}, "2 axes"),
    ]:
        with pytest.raises(oblong.InputError, match=cause):
            oblong.plot(model, **options)
    with pytest.raises(oblong.InputError, match="fitted models"):
        oblong.plot("model")
