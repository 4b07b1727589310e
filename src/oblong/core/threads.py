"""The one thread pool, and the hold on BLAS while it works."""

import multiprocessing
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from itertools import chain, islice
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from oblong.core.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_WIDE = 500  # A factor of so many columns takes a few milliseconds.
_LONG = 2**17  # A pass over so many rows takes ten times as long as the handing over.

_this_thread = threading.local()
_blas_lock = threading.Lock()
_blas_holds: set[object] = set()
_blas_before: dict[str, tuple[Any, int]] = {}


def n_threads() -> int:
    """How many threads a fit may use.

    ``OBLONG_NUM_THREADS`` decides, then ``OMP_NUM_THREADS``. Otherwise a worker process uses one,
    since its siblings fill the other cores, and any other process uses all of its cores.
    """
    for variable in ("OBLONG_NUM_THREADS", "OMP_NUM_THREADS"):
        if value := os.environ.get(variable, "").split(",")[0].strip():
            if not value.isdecimal():
                raise InputError(f"{variable} must be a whole number, not {value!r}.")
            return max(1, int(value))
    if multiprocessing.parent_process() is not None:
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@lru_cache(maxsize=1)
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, "oblong", lambda: setattr(_this_thread, "in_pool", True))


@lru_cache(maxsize=1)
def _blas(scipy_is_loaded: bool) -> ThreadpoolController:
    # The argument renews the controller once SciPy has brought its own copy of BLAS.
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread. Holds may nest and overlap; the last one out restores it."""
    hold = object()
    try:
        with _blas_lock:
            _blas_holds.add(hold)
            for library in _blas("scipy.linalg" in sys.modules).lib_controllers:
                if library.filepath not in _blas_before:
                    _blas_before[library.filepath] = library, library.num_threads
                    _set_threads(library, 1)
        yield
    finally:
        try:
            _release(hold)
        except KeyboardInterrupt:  # Otherwise a whole notebook would be left with one thread.
            _release(hold)
            raise


def _set_threads(library: Any, count: int) -> None:
    library.set_num_threads(count)
    # From 3.8, threadpoolctl ignores all threads but the first to set OpenBLAS's limit, until that
    # one lets go. The last hold to end may be another thread's.
    if hasattr(library, "clear_controlling_thread"):
        library.clear_controlling_thread()


def _release(hold: object) -> None:
    with _blas_lock:
        _blas_holds.discard(hold)
        if not _blas_holds:
            for library, count in _blas_before.values():
                _set_threads(library, count)
            _blas_before.clear()


@contextmanager
def allowed_blas_threads() -> Iterator[None]:
    """Leave BLAS its own threads for large products, unless this process may use only one."""
    with one_blas_thread() if n_threads() == 1 else nullcontext():
        yield


def blas_threads_for(n_columns: int) -> AbstractContextManager[None]:
    """For a fit of many passes. Between them, only a wide one's algebra gains from threads."""
    return one_blas_thread() if n_columns < _WIDE else nullcontext()


def map_threads(
    function: Callable[[Item], Result], items: Iterable[Item], *, most: int | None = None
) -> Iterator[Result]:
    """Yield ``function(item)`` in order, computed on the pool with BLAS held to one thread.

    Only a few items are in flight at once, so memory stays bounded and Ctrl-C waits for no more
    than the running ones. A single item, or a call from inside the pool, runs in place. Cut work
    into items by its size, never by the thread count, and results will not depend on that count.
    ``most`` caps the threads: for large items, or for brief ones, which only fight for the GIL.
    """
    items = iter(items)
    first_two = list(islice(items, 2))
    several = len(first_two) == 2
    items = chain(iter(first_two), items)
    del first_two  # An item may be a large block of rows.
    size = n_threads() if several else 1
    width = min(size, most or size)
    with one_blas_thread():
        if width == 1 or getattr(_this_thread, "in_pool", False):
            yield from map(function, items)
            return
        running: deque[Future[Result]] = deque()
        abandoned = threading.Event()

        def run(item: Item) -> Result:
            _this_thread.abandoned = abandoned
            return function(item)

        try:
            for item in items:
                running.append(_pool(size).submit(run, item))
                if len(running) >= 2 * width:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            abandoned.set()
            wait([future for future in running if not future.cancel()])


def map_columns(
    function: Callable[[Item], Result], columns: Iterable[Item], n_rows: int
) -> Iterator[Result]:
    """``map``, on the pool if the columns are long enough to pay for the handing over."""
    return (map_threads if n_rows >= _LONG else map)(function, columns)


def stop_if_abandoned() -> None:
    """Call this inside a long item of ``map_threads``, so that Ctrl-C need not wait for it."""
    if hasattr(_this_thread, "abandoned") and _this_thread.abandoned.is_set():
        raise CancelledError


def _forget_parent_threads() -> None:
    global _blas_lock
    _blas_lock = threading.Lock()
    _blas_holds.clear()
    _pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent_threads)
