"""How messages name an option: as a keyword in Python, and as a flag on the command line."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

# A global, not a context variable, because the pool's threads also write messages.
_flags: Mapping[str, str] | None = None


def option(name: str, value: str | None = None) -> str:
    """``drop=`` or ``gaps="impute"`` in Python; ``--drop`` or ``--gaps impute`` in a command."""
    if _flags is None:
        return f"{name}=" + ("" if value is None else f'"{value}"')
    flag = _flags.get(name, "--" + name.replace("_", "-"))
    return flag if value is None else f"{flag} {value}"


def on_command_line() -> bool:
    return _flags is not None


@contextmanager
def naming_flags(flags: Mapping[str, str]) -> Iterator[None]:
    """Name options as flags. ``flags`` lists those that are not spelled like their keywords."""
    global _flags
    _flags = flags
    try:
        yield
    finally:
        _flags = None
