"""Compiled kernels on disk, filed under all of oblong's sources and under the processor.

Numba's own cache looks only at the kernel's file, so after an upgrade it runs machine code with old
constants and old callees in it. Its index of signatures is also written without a lock. Here each
signature has one file, which is replaced atomically and carries a checksum. Whatever goes wrong,
the kernel is simply compiled.

    BASE/oblong-SOURCES/MACHINE/kernel-SIGNATURE
"""

import hashlib
import os
import pickle
import re
import secrets
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, compiler, config, serialize
from numba.core.runtime import rtsys
from numba.misc.appdirs import AppDirs

_PACKAGE = Path(__file__).parents[1]
_FOLDER = re.compile(r"oblong-[0-9a-f]{16}")
# Enough for a few environments that share a home, each with its own release.
_MOST_FOLDERS = 4
_SETTINGS = ("BOUNDSCHECK", "OPT", "DEBUGINFO_DEFAULT")  # Numba's, which change the machine code.


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest()[:16].encode()


def _stamps() -> list[tuple[str, int, int]]:
    """Each source file's path, size and time of change."""
    stamps = []
    for folder, inner, names in os.walk(_PACKAGE):
        inner[:] = set(inner) - {"__pycache__"}
        for path in (f"{folder}/{name}" for name in names if name.endswith(".py")):
            with suppress(OSError):
                status = os.stat(path)  # noqa: PTH116 - a Path takes longer to make
                stamps.append((path, status.st_size, status.st_mtime_ns))
    return sorted(stamps)


def _sources() -> str | None:
    """A digest of the package, or None if it is not a folder of readable source files."""
    digests = []
    try:
        for path, _, _ in _STAMPS:
            with open(path, "rb", buffering=0) as source:  # noqa: PTH123
                digests.append(_digest(source.read()))
    except OSError:
        return None
    return _digest(b"".join(digests)).decode() if digests else None


_STAMPS = _stamps()
_SOURCES = _sources()


@cache
def _folders() -> list[Path]:
    """Where kernels may lie, in Numba's order. A read-only install may come with its own."""
    if _SOURCES is None:
        return []
    bases = [_PACKAGE / "__pycache__", Path(AppDirs("oblong", appauthor=False).user_cache_dir)]
    if chosen := getattr(config, "CACHE_DIR", ""):
        bases = [Path(chosen)]
    folders = [base / f"oblong-{_SOURCES}" for base in bases]
    for folder in folders:
        with suppress(OSError):
            os.utime(folder)  # The folders that were used longest ago are the ones to go.
    return folders


def _remove_stale(base: Path) -> None:
    """A process that still uses a removed folder only compiles again."""
    folders = [path for path in base.iterdir() if _FOLDER.fullmatch(path.name)]
    for folder in sorted(folders, key=lambda path: path.stat().st_mtime)[:-_MOST_FOLDERS]:
        shutil.rmtree(folder, ignore_errors=True)


def _write(path: Path, content: bytes) -> None:
    is_new = not path.parents[1].exists()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{secrets.token_hex(8)}.part")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if is_new:
        _remove_stale(path.parents[2])


class KernelCache(caching.NullCache):
    """What a Numba dispatcher asks before it compiles, and tells afterwards."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def _paths(self, signature: Any, codegen: Any) -> list[Path]:
        function, settings = self.function, [getattr(config, name) for name in _SETTINGS]
        versions = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
        machine = _digest(repr((codegen.magic_tuple(), versions, settings)).encode())
        closure = serialize.dumps([cell.cell_contents for cell in function.__closure__ or ()])
        which = repr((function.__module__, function.__code__.co_firstlineno, signature))
        name = f"{function.__name__}-{_digest(which.encode() + closure).decode()}"
        return [folder / machine.decode() / name for folder in _folders()]

    def load_overload(self, signature: Any, context: Any) -> Any:
        for path in self._paths(signature, context.codegen()):
            with suppress(Exception):
                checksum, _, content = path.read_bytes().partition(b"\n")
                if checksum == _digest(content):
                    stored, result = pickle.loads(content)
                    if stored == signature:
                        # Code that allocates needs Numba's runtime, which is compiled anew.
                        # A refresh of the context would also import all that compiling does.
                        if b"NRT_" in content:
                            rtsys.initialize(context)
                        return compiler.CompileResult._rebuild(context, *result)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        # Addresses mean nothing to another process. And after an upgrade under a running program,
        # its kernels may mix the two releases.
        if result.library.has_dynamic_globals or _stamps() != _STAMPS:
            return
        content = serialize.dumps((signature, result._reduce()))
        for path in self._paths(signature, result.codegen):
            with suppress(OSError):
                _write(path, _digest(content) + b"\n" + content)
                break
