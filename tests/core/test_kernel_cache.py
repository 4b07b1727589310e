"""Compiled kernels are reused, but never across releases or processors, and never break a fit."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

from oblong.core import jit, kernel_cache


def twice(value):
    return 2 * value


@pytest.fixture
def base(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    kernel_cache._folders.cache_clear()
    yield tmp_path / "cache"
    kernel_cache._folders.cache_clear()


def is_loaded(value=3):
    """Whether a new dispatcher, as another process would have, finds the kernel on disk."""
    kernel = jit.kernel(twice)
    assert kernel(value) == 2 * value
    return bool(kernel.stats.cache_hits)


def test_each_signature_is_compiled_once(base):
    assert [is_loaded(value) for value in (3, 1.5, 3, 1.5)] == [False, False, True, True]


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: data[:-9] + bytes(9)])
def test_a_damaged_file_is_replaced(damage, base):
    is_loaded()
    [path] = base.rglob("twice-*")
    path.write_bytes(damage(path.read_bytes()))
    assert [is_loaded(), is_loaded()] == [False, True]


def test_a_failed_write_only_costs_time(base):
    base.write_text("A file where the folder should be.")
    assert [is_loaded(), is_loaded()] == [False, False]


def test_a_read_only_install_uses_the_home_folder(base, tmp_path, monkeypatch):
    (blocked := tmp_path / "file").touch()
    monkeypatch.setattr(kernel_cache, "_folders", lambda: [blocked / "a", base / "b"])
    monkeypatch.setattr(kernel_cache._folders, "cache_clear", lambda: None, raising=False)
    assert [is_loaded(), is_loaded()] == [False, True]


def test_only_our_stalest_folders_are_removed(base):
    old = [base / f"oblong-{k:016x}" for k in range(6)]
    others = [base / "librosa_0123", base / "oblong-notes"]
    for age, folder in enumerate([*others, *old]):
        folder.mkdir(parents=True)
        os.utime(folder, (age, age))
    is_loaded()
    assert {folder for folder in [*others, *old] if folder.exists()} == {*others, *old[-3:]}


def test_another_release_or_processor_compiles_for_itself(tmp_path):
    (core := tmp_path / "oblong" / "core").mkdir(parents=True)
    for module in (jit, kernel_cache):
        shutil.copy(module.__file__, core)
    (core.parent / "__init__.py").touch()
    (core / "loops.py").write_text(
        "from oblong.core.jit import kernel\nfrom oblong.core.sizes import WIDTH\n"
        "@kernel\ndef width(): return WIDTH\nprint(width(), len(width.stats.cache_hits))"
    )

    def run(width, **settings):
        (core / "sizes.py").write_text(f"WIDTH = {width}")
        environment = os.environ | {"PYTHONPATH": "", "NUMBA_CACHE_DIR": "", **settings}
        command = [sys.executable, "-B", "-m", "oblong.core.loops"]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    assert [run(4), run(4), run(8)] == [["4", "0"], ["4", "1"], ["8", "0"]]
    assert run(8, NUMBA_CPU_NAME="generic") == ["8", "0"]
    assert len(list(Path(core.parent, "__pycache__").glob("oblong-*/*"))) == 3


def test_a_cached_kernel_that_allocates_runs_without_the_compiler(tmp_path):
    (script := tmp_path / "loops.py").write_text(
        "import sys, numpy as np\nfrom oblong.core.jit import kernel\n"
        "@kernel\ndef ones(n): return np.exp(np.zeros(n))\n"
        "print(ones(3).sum(), 'numba.np.linalg' in sys.modules)"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    runs = [subprocess.check_output([sys.executable, script], env=environment) for _ in range(2)]
    assert [run.split() for run in runs] == [[b"3.0", b"True"], [b"3.0", b"False"]]
