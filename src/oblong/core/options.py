"""Checks of the options that estimators and commands take."""

import re
from collections.abc import Collection
from numbers import Integral, Real

import numpy as np

from oblong.core.errors import InputError
from oblong.core.option_names import option


def _shown(name: str) -> str:
    """The keyword that starts ``name``, as its user wrote it, and any words after it."""
    return re.sub(r"^[a-z_]+\b", lambda keyword: option(keyword[0]).removesuffix("="), name)


def plain_spelling(name: object) -> str:
    """An option's value without its letter case, spaces and punctuation."""
    return re.sub(r"[\s._-]", "", str(name).lower())


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        raise InputError(
            f"{_shown(name)} must be one of {', '.join(map(repr, choices))}, not {value!r}."
        )


def check_count(name: str, value: object, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(
            f"{_shown(name)} must be a whole number of at least {minimum}, not {value!r}."
        )


def check_optional_count(name: str, value: object, minimum: int = 1) -> None:
    if value is not None:
        check_count(name, value, minimum)


def check_positive(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < float("inf"):
        raise InputError(f"{_shown(name)} must be a positive number, not {value!r}.")


def check_fraction(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{_shown(name)} must lie strictly between 0 and 1, not {value!r}.")


def as_generator(random_state: object) -> np.random.Generator:
    """Random numbers from a seed, from one of NumPy's generators, or afresh for None."""
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        random_state = int.from_bytes(random_state.bytes(8))
    check_optional_count("random_state", random_state, 0)
    return np.random.default_rng(random_state)  # type: ignore[arg-type]
