"""Timing of one job done by oblong and by its peers, in the same run."""

import json
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

# OpenBLAS threads spin for a while after a call, and would slow whoever is timed next.
_SETTLE_SECONDS = 0.15


@dataclass(frozen=True)
class Timed:
    """Returned by a job that measures itself, such as a whole process or a call inside R."""

    seconds: float
    peak_mb: float | None = None
    answer: object = None


@dataclass(frozen=True)
class Case:
    """One row of the results. ``target`` is the least speed-up over the fastest peer.

    ``note`` may be a function of oblong's time. A ``partial`` shared by cases is timed once.
    ``agree`` is given what oblong's job and a peer's job returned, and says whether they agree.
    """

    name: str
    ours: Callable[[], object]
    peers: dict[str, Callable[[], object]] = field(default_factory=dict)
    target: float = 1.0
    note: str | Callable[[float], str] = ""
    agree: Callable[[object, object], bool] | None = None


def close(tolerance, answer_of=lambda result: result):
    """An ``agree`` for numbers: the largest gap is within this share of the largest value."""

    def agree(ours, theirs):
        ours, theirs = (np.ravel(np.asarray(answer_of(it), dtype=float)) for it in (ours, theirs))
        return np.abs(ours - theirs).max() <= tolerance * np.abs(theirs).max()

    return agree


def best_time(job, budget=0.5):
    """The best of up to 30 calls. The first pays for fresh memory, so under 10 s it is redone."""
    time.sleep(_SETTLE_SECONDS)
    runs, started = [], time.perf_counter()
    while True:
        before = time.perf_counter()
        result = job()
        now = time.perf_counter()
        last = result if isinstance(result, Timed) else Timed(now - before, answer=result)
        runs.append(replace(last, answer=None))
        if len(runs) == 30 or now - started > {1: 10, 2: 4}.get(len(runs), budget):
            return replace(min(runs, key=lambda run: run.seconds), answer=last.answer)
        del result, last


def peak_mb(job):
    """The most memory that one call holds at once beyond its input, as NumPy and Python see it."""
    tracemalloc.start()
    try:
        result = job()
        peak = tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
    return result.peak_mb if isinstance(result, Timed) else peak


def process(*command, env=None):
    """A job that runs a whole process, and reports its time, peak memory and output."""
    # A small launcher keeps this process's own memory out of the child's high-water mark.
    launcher = (
        "import resource, subprocess, sys, time\n"
        "started = time.perf_counter()\n"
        "subprocess.run(sys.argv[1:], check=True)\n"
        "print('\\n', time.perf_counter() - started,"
        " resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3)"
    )

    def job():
        arguments = [sys.executable, "-c", launcher, *map(str, command)]
        output = subprocess.check_output(arguments, env=os.environ | (env or {}), text=True)
        printed, _, figures = output.rstrip().rpartition("\n")
        return Timed(*map(float, figures.split()), printed)

    return job


def python(code):
    """A job that runs code in a new interpreter."""
    return process(sys.executable, "-c", code)


def in_peer_python(script, *arguments):
    """Run a script that prints its seconds and then its answer, where PEER_PYTHON says.

    Some peers need versions of NumPy or pandas that oblong's environment does not have.
    """
    command = [os.environ.get("PEER_PYTHON", sys.executable), "-W", "ignore", "-c", script]
    seconds, *numbers = map(float, subprocess.check_output([*command, *arguments]).split())
    return Timed(seconds, answer=np.array(numbers))


def in_r(setup, call, answer="0", repeats=3, **arrays):
    """A job that times R's ``call`` at its best, without R's start or ``setup``.

    Each array becomes an R variable. ``answer`` is an expression for some numbers, which may use
    the call's value as ``fit``.
    """

    def job():
        with tempfile.TemporaryDirectory() as folder:
            lines = []
            for name, values in arrays.items():
                values, path = np.asarray(values, dtype=float), Path(folder, name)
                values.T.tofile(path)
                lines.append(f"{name} <- readBin({json.dumps(str(path))}, 'double', {values.size})")
                lines += [f"dim({name}) <- c{values.shape}"] * (values.ndim > 1)
            lines += [
                f"suppressMessages({{{setup}}}); set.seed(1); best <- Inf",
                f"for (k in 1:{repeats}) {{ gc(); started <- Sys.time(); fit <- {{{call}}}",
                "best <- min(best, as.double(Sys.time() - started, units = 'secs')) }",
                f"cat('\\n', sprintf('%.17g', c(best, as.double({answer}))))",
            ]
            (script := Path(folder, "job.R")).write_text("\n".join(lines))
            output = subprocess.check_output(["Rscript", script], text=True)
        seconds, *numbers = (
            float(word.replace("NA", "nan")) for word in output.rpartition("\n")[2].split()
        )
        return Timed(seconds, answer=np.array(numbers))

    return partial(job)


_peer_times = weakref.WeakKeyDictionary()


def _peer_run(job):
    if not isinstance(job, partial):
        return best_time(job)
    if job not in _peer_times:
        _peer_times[job] = best_time(job)
    return _peer_times[job]


def measure(case):
    """Time a case. A peer that fails is recorded, not skipped."""
    memory = peak_mb(case.ours)  # This call also warms the kernels.
    run = best_time(case.ours)
    ours, agreed = run.seconds, []
    if memory and ours < 3:  # The first call may have loaded kernels or built the input.
        memory = peak_mb(case.ours)
    note = case.note(ours) if callable(case.note) else case.note
    peers, notes = {}, [note] if note else []
    for name, job in case.peers.items():
        try:
            theirs = _peer_run(job)
        except Exception as error:
            notes.append(f"{name} failed: {type(error).__name__}")
            continue
        peers[name] = theirs.seconds
        if case.agree is not None:
            agreed.append(bool(case.agree(run.answer, theirs.answer)))
            notes += [] if agreed[-1] else [f"DIFFERS from {name}"]
    fastest = min(peers, key=peers.get, default=None)
    notes += [f"{name} {seconds:.3g} s" for name, seconds in peers.items() if name != fastest]
    return {
        "case": case.name,
        "oblong (s)": float(f"{ours:.3g}"),
        "peak MB": None if memory is None else round(memory),
        "fastest peer": fastest or "",
        "peer (s)": fastest and float(f"{peers[fastest]:.3g}"),
        "speed-up": fastest and float(f"{peers[fastest] / ours:.3g}"),
        "target": fastest and case.target,
        "answers agree": all(agreed) if agreed else None,
        "notes": "; ".join(notes),
    }
