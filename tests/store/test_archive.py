import contextlib
import json
import pkgutil
import re
from dataclasses import fields
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge

import oblong
from oblong import InputError
from oblong.cli import main
from oblong.core.estimator import Estimator
from oblong.core.records import Record
from oblong.staggered.estimator import StaggeredTreatment
from oblong.store.schema import ESTIMATORS, FORMAT_VERSION, RECORDS

HERE = Path(__file__).parent
SAMPLES = sorted(HERE.glob("version_*/*.npz"))
FORMULA_SAMPLE, ROWS = HERE / "version_1" / "formula.npz", HERE / "version_1" / "rows.csv"
many = settings(max_examples=200, suppress_health_check=list(HealthCheck))


@pytest.fixture
def frame():
    return pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)), columns=["y", "a", "b"])


def rewritten(path, change, **extra):
    """A copy of the formula sample with its description changed."""
    with np.load(FORMULA_SAMPLE) as members:
        text = change(members["oblong"].tobytes().decode())
        np.savez(path, **{**members, "oblong": np.frombuffer(text.encode(), np.uint8), **extra})
    return path


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_samples_of_every_version_give_what_they_gave_before_saving(path, tmp_path):
    expected = json.loads((path.parent / "expected.json").read_text())[path.stem]
    model, rows = oblong.load(path), path.parent / "rows.csv"
    oblong.save(model, again := tmp_path / "again")
    assert str(oblong.load(again).summary()) == str(model.summary())
    for method, values in expected.items():
        same = assert_array_equal if isinstance(values[0], str) else assert_allclose
        same(getattr(model, method)(rows), values)

    assert main(["predict", str(path), str(rows), "--out", str(tmp_path / "p.csv")]) == 0
    written = pd.read_csv(tmp_path / "p.csv")
    values = pd.DataFrame(expected.get("predict") or expected["transform"])
    values.columns = (
        written.columns[:1] if "predict" in expected else list(model.get_feature_names_out())
    )
    texts = dict.fromkeys(values.select_dtypes("str"), "str")  # A CSV's labels may look numeric.
    pd.testing.assert_frame_equal(written[values.columns].astype(texts), values)


def public_estimators():
    public = [getattr(oblong, name) for name in dir(oblong) if name[0].isupper()]
    return {StaggeredTreatment, *(kind for kind in public if issubclass(kind, Estimator))}


def test_every_estimator_has_a_sample():
    assert {type(oblong.load(path).estimator_) for path in SAMPLES} == public_estimators()


def test_an_estimator_comes_back_whole(frame, tmp_path):
    first = oblong.LeastSquares().fit(frame[["a", "b"]][:25], frame.y[:25])
    oblong.save(first, tmp_path / "m")
    loaded = oblong.load(tmp_path / "m").partial_fit(frame[["b", "a"]][25:], frame.y[25:])
    whole = oblong.LeastSquares(cov_type="classical").fit(frame[["a", "b"]], frame.y)
    pd.testing.assert_frame_equal(loaded.tidy(), whole.tidy())


def test_what_cannot_be_saved_says_why(frame, tmp_path):
    frame.to_csv(source := tmp_path / "t.csv", index=False)
    for model, path, message in [
        (oblong.LeastSquares(), "m", "not fitted"),
        (oblong.fit("y ~ a", frame, Ridge()), "m", "not a Ridge"),
        (oblong.fit("y ~ np.sinc(a)", frame), "m", r"'np.sinc\(a\)' cannot be saved.*log"),
        (oblong.fit("y ~ a", source), "t.csv", "also an input"),
    ]:
        with pytest.raises(InputError, match=message):
            oblong.save(model, tmp_path / path)
    assert list(tmp_path.iterdir()) == [source]


def test_a_file_holds_no_path(frame, tmp_path):
    frame.to_csv(source := tmp_path / "private.csv", index=False)
    oblong.save(oblong.fit("y ~ a", source), tmp_path / "m")
    assert b"private" not in (tmp_path / "m").read_bytes()


def test_newer_format(tmp_path):
    newer = rewritten(tmp_path / "m.npz", lambda it: it.replace('_version": 1', '_version": 99'))
    with pytest.raises(InputError, match=r"newer format.*Upgrade"):
        oblong.load(newer)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"I(_0 > 0)"', "\"open('touched', 'w')\""),
        ('"I(_0 / 2)"', "\"open('touched', 'w')\""),
        ('"I(_0 > 0)"', "\"np.save('touched', _0)\""),
        ('"I(_0 > 0)"', '"_0.__class__"'),
        ('"I(_0 > 0)"', '{"record": "UserCode", "fields": {"text": "1", "namespace": null}}'),
        ('"levels": null', '"levels": "ab"'),
        ('"reference": 0', '"reference": {"array": 0}'),
        ('"estimator": "LeastSquares"', '"estimator": "save"'),
        ('"record": "Design"', '"record": "pathlib.Path"'),
    ],
)
def test_only_listed_functions_and_own_classes_load(old, new, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="not a saved oblong model"):
        oblong.load(rewritten("m.npz", lambda text: text.replace(old, new)))
    assert [path.name for path in tmp_path.iterdir()] == ["m.npz"]


def test_pickled_arrays_are_refused(tmp_path):
    with pytest.raises(InputError, match="allow_pickle"):
        oblong.load(rewritten(tmp_path / "m.npz", str, **{"0": np.array([{}], dtype=object)}))


@many
@given(st.floats(0, 1, exclude_max=True), st.none() | st.integers(0, 255))
def test_a_cut_or_a_changed_byte_is_refused_or_harmless(tmp_path, place, byte):
    content = bytearray(FORMULA_SAMPLE.read_bytes())
    at = int(place * len(content))
    content[at : None if byte is None else at + 1] = [] if byte is None else [byte]
    (path := tmp_path / "m.npz").write_bytes(content)
    with contextlib.suppress(InputError):
        assert str(oblong.load(path).summary()) == str(oblong.load(FORMULA_SAMPLE).summary())
        assert byte is not None


def places(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from places(node[key])


@many
@given(
    st.integers(0, 10**6),
    st.sampled_from([None, -1, 99, 0.5, "", "_9", "log(", [], {}, {"array": 0}, {"tuple": []}]),
)
def test_an_edited_description_never_gives_a_traceback(tmp_path, place, value):
    def edit(text):
        options = list(places(description := json.loads(text)))
        node, key = options[place % len(options)]
        node[key] = value
        return json.dumps(description)

    with contextlib.suppress(InputError):
        model = oblong.load(rewritten(tmp_path / "m.npz", edit))
        assert model.predict_interval(ROWS).shape == (5, 2)


def test_the_schema_lists_every_record_field_and_option():
    for module in pkgutil.walk_packages(oblong.__path__, "oblong."):
        if module.name.endswith("records"):
            import_module(module.name)
    schema = {it.load_class(): it for it in [*RECORDS.values(), *ESTIMATORS.values()]}
    assert set(schema) == {*Record.__subclasses__(), *public_estimators()}
    for kind, stored in schema.items():
        assert set(stored.attribute_of().values()) == {it.name for it in fields(kind)}, kind


def test_dates_saved_by_version_1_predict_from_every_source(tmp_path):
    model = oblong.load(HERE / "version_1" / "dates" / "pandas.npz")
    days = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=3)})
    days.to_csv(tmp_path / "t.csv", index=False)
    for data in (days, tmp_path / "t.csv"):
        assert_allclose(model.predict(data), [-0.267319, -0.133312, -0.893393], atol=1e-6)


def test_every_record_has_a_sample_in_the_current_format():
    texts = []
    for path in HERE.glob(f"version_{FORMAT_VERSION}/*.npz"):
        with np.load(path) as members:
            texts.append(members["oblong"].tobytes().decode())
    assert set(re.findall(r'"record": "(\w+)"', "".join(texts))) == {*RECORDS, *ESTIMATORS}
