"""The ``oblong`` command. A subcommand's code loads only when it is used."""

import io
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from cyclopts import App, CycloptsError

from oblong import __version__
from oblong.cli import process

_STOPS = ("SIGINT", "SIGTERM", "SIGHUP")
_COMMANDS = {
    "regress": "Fit a linear, generalised linear, multinomial or Cox model.",
    "average": "Average models over many columns, when some responses are missing.",
    "factors": "Regress on factors, when whole blocks of columns are missing.",
    "slopes": "Find which effects vary between individuals.",
    "cluster": "Find how many groups there are, at a stated error level.",
    "impute": "Fill in the missing cells of a table.",
    "predict": "Apply a saved model to new rows.",
}


def _app() -> App:
    app = App(
        name="oblong",
        help="Regression and clustering for tables that are very tall, very wide, or full of gaps.",
        version=__version__,
        result_action="return_value",
    )
    for order, (name, purpose) in enumerate(_COMMANDS.items()):
        app.command(f"oblong.cli.{name}:{name}", name=name, help=purpose, sort_key=order)
    return app


@contextmanager
def _stopping_tidily() -> Iterator[None]:
    """Raise an exception at Ctrl-C, ``kill`` or a hang-up, so that unfinished files go."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {
        number: signal.signal(number, signal.default_int_handler)
        for number in signal.Signals
        # Under nohup a hang-up stays ignored.
        if number.name in _STOPS and signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _fail(message: object, status: int = 1) -> int:
    # Control characters from a file must not steer the terminal or break the line.
    print("oblong:", re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", str(message)), file=sys.stderr)
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 1 for bad input, 2 for bad usage."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _stopping_tidily():
            app = _app()
            command, bound, _ = app.parse_args(arguments, print_error=False, exit_on_error=False)
            if command in (app.help_print, app.version_print):
                command(*bound.args, **bound.kwargs)
                sys.stdout.flush()
                return 0
            return _run(lambda: command(*bound.args, **bound.kwargs))
    except CycloptsError as error:
        error.verbose = False
        return _fail(error, 2)
    except KeyboardInterrupt:
        return _fail("Stopped.", 130)
    except BrokenPipeError:  # The reader has left, so nothing more may be flushed to it.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}." if error.filename else error)
    except MemoryError:
        return _fail("Out of memory. Use fewer columns or rows.")


def program() -> NoReturn:
    """``main`` in a process of its own."""
    process.prepare()
    if not {"--help", "-h", "--version"} & set(sys.argv) and sys.argv[1:]:
        process.defer_imports()
    process.leave(main())


def _run(command: Callable[[], object]) -> int:
    from oblong.cli.options import FLAGS
    from oblong.core.errors import InputError, OblongWarning
    from oblong.core.option_names import naming_flags

    try:
        with naming_flags(FLAGS), warnings.catch_warnings():
            warnings.simplefilter("ignore", OblongWarning)  # The summary shows them.
            command()
    except InputError as error:
        return _fail(error)
    sys.stdout.flush()
    return 0
