"""What the command does to start and end sooner, and a library must not do to its host."""

import atexit
import gc
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module, util
from types import ModuleType
from typing import Any, NoReturn

_FIRST_UNTRIED_SCIPY = "1.18.0"  # ``defer_imports`` rests on the layout of its private modules.


class _StandIn(ModuleType):
    """Stands for a package, which is imported at the first name that ``part`` does not have."""

    def __init__(self, name: str, part: ModuleType | None = None) -> None:
        super().__init__(name)
        self._part = part

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(self._part, name):
            return getattr(self._part, name)
        return getattr(import_module(self.__name__), name)


def _import_without_package(package: str, name: str) -> ModuleType:
    spec = util.find_spec(package)
    assert spec is not None
    sys.modules[package] = util.module_from_spec(spec)
    try:
        return import_module(f"{package}.{name}")
    finally:
        del sys.modules[package]


def prepare() -> None:
    """Call this first."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # The caller closed it.
            setattr(sys, name, open(os.devnull, "w"))  # noqa: PTH123, SIM115
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Outside ``main`` there is nothing to tidy.
    gc.set_threshold(200_000)  # Imports make many objects, and no garbage.
    # Each of OpenBLAS's threads spins for 2^this cycles once it is idle, and so on loading too.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "22")


def defer_imports() -> None:
    """Call this before a fit, and before there are threads."""
    if "scipy" in sys.modules:
        return
    import numpy as np
    import scipy

    if np.lib.NumpyVersion(scipy.__version__) >= _FIRST_UNTRIED_SCIPY:
        return
    # SciPy looks up every name in NumPy, and this one is slow to load.
    vars(np)["f2py"] = _StandIn("numpy.f2py")
    # Distributions and LAPACK are compiled. The packages around them take twenty times as long.
    special = _StandIn("scipy.special", _import_without_package("scipy.special", "_ufuncs"))
    lapack = _StandIn("scipy.linalg.lapack", _import_without_package("scipy.linalg", "_flapack"))
    vars(scipy).update(special=special, linalg=_StandIn("scipy.linalg"))
    vars(scipy.linalg)["lapack"] = lapack


def leave(status: int) -> NoReturn:
    """End the process without taking its modules and its compiled code apart."""
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):  # The status already tells of a failed write.
            stream.flush()
    os._exit(status)
