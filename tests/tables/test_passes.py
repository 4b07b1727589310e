"""A file is parsed once however many passes a fit makes, and keys are read as they are spelled."""

import errno
import gc
import io
import tempfile

import numpy as np
import pandas as pd
import pytest

import oblong
from oblong.tables.read import delimited
from oblong.tables.read.delimited import DelimitedChunk

pytestmark = pytest.mark.usefixtures("small_chunks")
FORMULA = "y ~ g + scale(a)"


@pytest.fixture
def parsed(monkeypatch):
    """The chunks that get parsed."""
    chunks, read = [], DelimitedChunk.read

    def counting(chunk, *columns):
        chunks.append(chunk.data)
        return read(chunk, *columns)

    monkeypatch.setattr(DelimitedChunk, "read", counting)
    return chunks


def check(frame, tmp_path):
    frame.to_csv(tmp_path / "t.csv", index=False)
    found, expected = (
        oblong.fit(FORMULA, it, clusters="firm") for it in (tmp_path / "t.csv", frame)
    )
    pd.testing.assert_frame_equal(found.tidy(), expected.tidy(), rtol=1e-9)


def test_each_chunk_is_parsed_once_and_the_copy_goes(frame, tmp_path, parsed, monkeypatch):
    files, make = [], tempfile.TemporaryFile

    def recording(**options):
        files.append((options.get("prefix"), make(**options)))
        return files[-1][1]

    monkeypatch.setattr(tempfile, "TemporaryFile", recording)
    frame.loc[[5, 400], "a"] = None
    check(frame, tmp_path)
    assert len(parsed) == len(set(parsed)) > 3
    gc.collect()
    assert [file.closed for prefix, file in files if prefix == "oblong-"] == [True]


@pytest.mark.parametrize(
    ("first_uneven", "n_copies", "n_parses"), [(60_000, 0, 1), (0, 1, 1), (20_000, 0, 2)]
)
def test_default_errors_keep_a_copy_only_if_the_first_rows_are_uneven(
    first_uneven, n_copies, n_parses, tmp_path, parsed, monkeypatch
):
    prefixes, make = [], tempfile.TemporaryFile
    monkeypatch.setattr(delimited, "CHUNK_BYTES", 2**17)
    monkeypatch.setattr(
        tempfile, "TemporaryFile", lambda **kw: prefixes.append(kw.get("prefix")) or make(**kw)
    )
    x, noise = np.random.default_rng(0).normal(size=(2, 60_000))
    noise[first_uneven:] *= x[first_uneven:]
    frame = pd.DataFrame({"x": x, "y": x + noise}).round(4)
    frame.to_csv(tmp_path / "t.csv", index=False)
    found, expected = (oblong.fit("y ~ x", it) for it in (tmp_path / "t.csv", frame))
    pd.testing.assert_frame_equal(found.tidy(), expected.tidy(), rtol=1e-9)
    assert (prefixes.count("oblong-"), len(parsed) / len(set(parsed))) == (n_copies, n_parses)


def test_a_full_disk_means_parsing_again(frame, tmp_path, parsed, monkeypatch):
    class Small(io.BytesIO):
        def write(self, data):
            if self.tell() > 8000:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data)

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Small())
    check(frame, tmp_path)
    assert len(parsed) > len(set(parsed))


@pytest.mark.parametrize("other", ["007", "+7", "7b", "7.5", "-7", "-07", "7" * 25])
@pytest.mark.parametrize("first", [True, False])
def test_a_late_key_that_is_no_plain_number_stays_apart(other, first, frame, tmp_path):
    frame["firm"] = frame.firm.astype(str).mask(frame.index > 550, other)
    frame.loc[100:110, "firm"] = "-7"
    check(frame.set_index("firm").reset_index() if first else frame, tmp_path)
