"""The command's own process starts light, still has all of SciPy, and ends in good order."""

import os
import subprocess
import sys


def run(code, *arguments):
    command = [sys.executable, "-c", code, *arguments]
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    return subprocess.run(command, capture_output=True, text=True, check=False, env=buffered)


def test_deferred_packages_load_at_the_first_name_that_needs_them():
    done = run("""
import sys
from oblong.cli import process
process.defer_imports()
from scipy import linalg, special
quick = special.ndtr, linalg.lapack.dposv
assert not {"scipy.special", "scipy.linalg", "numpy.f2py"} & set(sys.modules)
assert special.softmax([0.0, 0.0]).tolist() == [0.5, 0.5] and linalg.det([[2.0]]) == 2
import scipy.linalg, scipy.special
assert quick == (scipy.special.ndtr, scipy.linalg.lapack.dposv)
assert linalg.lapack.get_lapack_funcs is scipy.linalg.lapack.get_lapack_funcs
""")
    assert (done.returncode, done.stderr) == (0, "")


def test_leaving_runs_exit_handlers_and_keeps_output_and_status():
    code = "import atexit, oblong.cli; atexit.register(print, 'done'); oblong.cli.program()"
    done = run(code, "--version")
    assert (done.returncode, done.stdout.split()[-1]) == (0, "done")
    assert run(code, "nonsense").returncode == 2


def test_a_closed_stream_is_no_error_and_does_not_spill_into_the_other():
    code = "import sys, oblong.cli; sys.{} = None; oblong.cli.program()"
    done = run(code.format("stdout"), "--version")
    assert (done.returncode, done.stderr) == (0, "")
    done = run(code.format("stderr"), "nonsense")
    assert (done.returncode, done.stdout) == (2, "")


def test_ctrl_c_during_the_first_imports_prints_no_traceback():
    code = """
import signal, oblong.cli
signal.signal(signal.SIGINT, signal.default_int_handler)
oblong.cli.process.defer_imports = lambda: signal.raise_signal(signal.SIGINT)
oblong.cli.program()
"""
    done = run(code, "regress")
    assert done.returncode not in (0, 1, 2)
    assert done.stderr == ""
