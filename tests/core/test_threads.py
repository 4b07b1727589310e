import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from operator import add

import pytest
from hypothesis import given, strategies as st
from threadpoolctl import threadpool_info

from oblong.core.rows.passes import merge_all, row_ranges
from oblong.core.threads import map_threads, one_blas_thread, stop_if_abandoned


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.setenv("OBLONG_NUM_THREADS", "3")


def test_nested_maps_keep_their_order_with_blas_held():
    def inner(k):
        assert {lib["num_threads"] for lib in threadpool_info() if lib["user_api"] == "blas"} <= {1}
        return sum(map_threads(abs, range(k)))

    assert list(map_threads(inner, range(12))) == [k * (k - 1) // 2 for k in range(12)]


def test_ctrl_c_abandons_the_items_that_have_not_started():
    started = []

    def work(k):
        started.append(k)
        if k == 5:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt):
        list(map_threads(work, range(1000)))
    assert len(started) < 20


@given(st.integers(1, 10**7), st.integers(0, 5000))
def test_ranges_cover_the_rows_and_merge_in_order(n_rows, n_columns):
    ranges = row_ranges(n_rows, n_columns)
    assert [r.start for r in ranges] + [n_rows] == [0] + [r.stop for r in ranges]
    assert merge_all(([r] for r in ranges), add) == ranges


def test_a_long_item_stops_once_its_results_are_abandoned(monkeypatch):
    monkeypatch.setenv("OBLONG_NUM_THREADS", "2")
    started, finished = threading.Event(), []

    def work(is_long):
        if not is_long:
            return started.wait()
        started.set()
        for _ in range(3000):
            stop_if_abandoned()
            time.sleep(0.01)
        return finished.append(True)

    results = map_threads(work, [False, True])
    assert next(results)
    results.close()
    assert not finished


def test_blas_is_restored_when_another_thread_ends_the_last_hold():
    def limits():
        return {it["num_threads"] for it in threadpool_info() if it["user_api"] == "blas"}

    before, first, second = limits(), one_blas_thread(), one_blas_thread()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        assert limits() == {1}
        other.submit(second.__exit__, None, None, None).result()
    assert limits() == before
