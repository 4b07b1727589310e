"""Writing a table in some form, and checking its fit against statsmodels' of the clean frame."""

import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import oblong

FORMULA = "y ~ g + a + b"


def check(source, frame, formula=FORMULA, **options):
    # The default, a pseudo-inverse, loses digits of a slope near zero under some BLAS kernels.
    expected = smf.ols(formula, frame).fit(method="qr")
    model = oblong.fit(formula, source, **options)
    estimates = model.tidy().set_index("term").estimate.rename(str.lower)
    assert_allclose(estimates[expected.params.index.str.lower()], expected.params, rtol=1e-9)
    assert (model.summary().n_obs, model.n_dropped_) == (expected.nobs, len(frame) - expected.nobs)
    return model


def text_of(frame, **options):
    return frame.to_csv(index=False, lineterminator="\n", **options)


def written(tmp_path, text, name="t.csv"):
    (path := tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def inserted(text, line, extra):
    lines = text.splitlines(keepends=True)
    return "".join([*lines[:line], extra, *lines[line:]])
