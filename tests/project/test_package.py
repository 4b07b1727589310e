import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import oblong

ROOT = Path(__file__).parents[2]
HEAVY = "{'sklearn', 'pandas', 'numba', 'matplotlib', 'formulaic'}"


def run(code, **options):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def test_every_public_name_loads():
    assert all(getattr(oblong, name) for name in oblong.__all__)
    assert callable(oblong.report)


def test_import_and_a_plain_regression_stay_light(tmp_path):
    (tmp_path / "t.csv").write_text("y,x\n1,2\n2,5\n4,6\n")
    code = (
        "import sys, oblong.cli; assert 'numpy' not in sys.modules;"
        "assert oblong.cli.main(['regress', 't.csv', '--y', 'y']) == 0;"
        f"print({HEAVY} & set(sys.modules))"
    )
    assert run(code, cwd=tmp_path).endswith("set()\n")


@pytest.fixture(scope="module")
def unpacked_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    name = run(f"import hatchling.build as b; print(b.build_wheel({str(folder)!r}))", cwd=ROOT)
    with zipfile.ZipFile(folder / name.strip()) as wheel:
        wheel.extractall(folder)
    return folder


def test_the_wheel_works_where_no_cache_can_be_written(unpacked_wheel, tmp_path):
    # A file in the place of each cache folder stops even the superuser from making it.
    for package in unpacked_wheel.glob("oblong/*/"):
        (package / "__pycache__").touch()
    (tmp_path / "home").touch()
    blocked = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(tmp_path / "home"))
    code = (
        "import oblong; d = oblong.simulate.tall_regression();"
        "oblong.report(oblong.SketchedRegressor(sketch='uniform').fit(d.X, d.y), 'page.html');"
        "from oblong.tall.kernels import keys_of; print(oblong.__file__, keys_of.stats.cache_path)"
    )
    environment = os.environ | blocked | {"PYTHONPATH": str(unpacked_wheel)}
    location, cache = run(code, cwd=tmp_path, env=environment).split()
    assert (Path(location).parents[1], cache) == (unpacked_wheel, "None")
    assert (tmp_path / "page.html").exists()
    assert (unpacked_wheel / "oblong" / "py.typed").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a pseudo-terminal")
def test_a_terminal_is_told_of_compiling_only_when_it_happens(tmp_path):
    code = "from oblong.tall.kernels import keys_below; keys_below(0.5, 0, 3, 1)"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    for n_notices in (1, 0):
        screen, terminal = os.openpty()
        subprocess.run([sys.executable, "-c", code], check=True, env=environment, stderr=terminal)
        os.write(terminal, b"end")
        assert os.read(screen, 4096).count(b"compiling") == n_notices
        os.close(screen)
        os.close(terminal)
