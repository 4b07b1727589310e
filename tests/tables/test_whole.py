"""A small file is held as one piece, and reads as it does when it is streamed."""

import tempfile

import numpy as np
import pandas as pd
import pytest

import oblong
from oblong.core.errors import InputError
from oblong.tables.read import cache
from oblong.tables.read.delimited import DelimitedChunk

pytestmark = pytest.mark.filterwarnings("ignore::oblong.core.errors.OblongWarning")


@pytest.fixture(autouse=True)
def held(small_chunks, monkeypatch):
    monkeypatch.setattr(cache, "CACHE_BYTES", 2**20)


@pytest.mark.parametrize("late", ["7b", "7.0", "07"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_held_chunks_fit_as_streamed_ones(late, suffix, frame, tmp_path, monkeypatch):
    frame["firm"] = frame.firm.astype(str).mask(frame.index > 550, late)
    frame["g"] = pd.Categorical(frame.g.mask(frame.index % 7 == 0), ["south", "north", "east"])
    getattr(frame, f"to_{suffix}")(path := tmp_path / f"t.{suffix}", index=False)
    with monkeypatch.context() as patch:
        patch.delattr(tempfile, "TemporaryFile")
        whole = oblong.fit("y ~ a + g | firm", path)
    monkeypatch.setattr(cache, "CACHE_BYTES", 0)
    streamed = oblong.fit("y ~ a + g | firm", path)
    pd.testing.assert_frame_equal(whole.tidy(), streamed.tidy(), rtol=1e-9)
    assert whole.cautions_ == streamed.cautions_
    np.testing.assert_allclose(whole.predict(path), streamed.predict(path))


def test_an_error_still_names_its_line(frame, tmp_path):
    frame.loc[[3, 450], "a"], frame.loc[500, "w"] = None, -1
    frame.to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match="line 502: the weight"):
        oblong.fit("y ~ a", tmp_path / "t.csv", weights="w")


@pytest.mark.parametrize(("written", "said"), [("", "empty"), ("NA", "'NA'")])
def test_gaps_and_truth_values_cost_no_second_parse(written, said, frame, tmp_path, monkeypatch):
    frame = frame.assign(g=frame.g.mask(frame.index % 5 == 1), h=frame.h == "yes")
    frame.to_csv(tmp_path / "t.csv", index=False, na_rep=written)
    parsed, parse = [], DelimitedChunk._parse
    monkeypatch.setattr(
        DelimitedChunk, "_parse", lambda self, *rest: parsed.append(self.data) or parse(self, *rest)
    )
    model = oblong.fit("y ~ h + g", tmp_path / "t.csv")
    assert len(parsed) == len(set(parsed)) > 3
    assert f"'g' is missing in 120 ({said})" in model.cautions_[-1].message
    np.testing.assert_allclose(model.coef_, oblong.fit("y ~ h + g", frame).coef_)


def test_a_word_for_a_gap_may_first_come_late(frame, tmp_path):
    frame.loc[[500, 501], "a"], frame.loc[502, "g"], frame.loc[503:520, "g"] = None, None, "quoted"
    text = frame.to_csv(index=False, na_rep="NA").replace("quoted", '"NA"')
    (tmp_path / "t.csv").write_text(text)
    model, expected = (oblong.fit("y ~ a + g", it) for it in (tmp_path / "t.csv", frame))
    assert "'a' is missing in 2 ('NA'), 'g' is missing in 1 ('NA')" in model.cautions_[-1].message
    np.testing.assert_allclose(model.predict(tmp_path / "t.csv"), expected.predict(frame))
