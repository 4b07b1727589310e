import signal
from pathlib import Path

import pytest
from hypothesis import settings

from tests.estimators import choice, every_choice  # noqa: F401

settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which sits beside the checkout and is not distributed."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder


@pytest.fixture(autouse=True)
def streamed_files(request, monkeypatch):
    """Tests of the fits that stream use small files, which would otherwise be held as frames."""
    streaming = {
        "combinations",
        "fitting",
        "generalized",
        "linear",
        "multinomial",
        "staggered",
        "tall",
    }
    if request.path.relative_to(Path(__file__).parent).parts[0] in streaming:
        monkeypatch.setattr("oblong.tables.dataset.fits_in_memory", lambda *_: False)


def pytest_configure():
    # A run started in the background ignores Ctrl-C, and so would the processes that it starts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
