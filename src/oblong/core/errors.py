"""The errors and warnings that users see."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from oblong.core.records import Record


class InputError(ValueError):
    """The data or an option cannot be used. The message names the cause and the remedy."""


class OblongWarning(UserWarning):
    """The base of every warning that oblong gives."""


class DataWarning(OblongWarning):
    """Part of the data was left out, or there is too little of it."""


class ConvergenceWarning(OblongWarning):
    """An iteration or a search stopped at its cap."""


class ModelCheckWarning(OblongWarning):
    """A check of the model's assumptions failed."""


_CATEGORIES = {"data": DataWarning, "convergence": ConvergenceWarning, "model": ModelCheckWarning}


@dataclass(frozen=True)
class Caution(Record):
    """A warning kept as data, so that summaries and saved models repeat it.

    A ``"note"`` says how a table was read. It is shown, but is no warning.
    """

    kind: Literal["data", "convergence", "model", "note"]
    message: str


def warn_all(cautions: Iterable[Caution], stacklevel: int = 3) -> None:
    """Give each caution as a Python warning that points at the caller of ``fit``."""
    for caution in cautions:
        if caution.kind != "note":
            warnings.warn(caution.message, _CATEGORIES[caution.kind], stacklevel=stacklevel)


def quote_names(names: Sequence[object], limit: int = 8) -> str:
    """List names for a message, cut short after ``limit``."""
    shown = ", ".join(repr(str(name)) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"
