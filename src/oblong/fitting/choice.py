"""Which method a family and a link ask for, in ``oblong.fit`` and in ``oblong regress`` alike."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from oblong.core.errors import InputError
from oblong.core.method import Method
from oblong.core.option_names import option
from oblong.core.options import plain_spelling
from oblong.tables.formula.draft import Draft

_LEAST_SQUARES = ("gaussian", "normal", "linear", "ols")
_MULTINOMIAL, _COX = ("multinomial", "mlogit", "mnlogit"), ("cox", "coxph")
_SWITCH = {"auto": "auto", "true": True, "yes": True, "false": False, "no": False}


def choose_regression(
    method: Method | None, family: str | None, link: str | None, formula: Any = None, **options: Any
) -> Method:
    """The method given, with any family, link and options set. Without one they choose it."""
    from oblong.tall.method import ExactMethod

    if method is None and (own := _own_likelihood(family, formula)):
        method, family = own, None
    if family is not None and plain_spelling(family) in _LEAST_SQUARES:
        if link is not None and plain_spelling(link) != "identity":
            raise InputError(f"{option('family', family)} is least squares, which takes no link.")
        if method is None or "family" not in method.options():
            family = link = None
    if method is None:
        method = ExactMethod() if family is None and link is None else _generalized(family, link)
    else:
        options |= {"family": family, "link": link}
    if isinstance(text := options.get("bias_reduction"), str):  # As a command gives it.
        options["bias_reduction"] = _SWITCH.get(text.lower(), text)
    method.set_options(**{name: value for name, value in options.items() if value is not None})
    return method


def _own_likelihood(family: str | None, formula: Any) -> Method | None:
    """The models that are no generalised linear family. ``Surv()`` needs no family named."""
    name = None if family is None else plain_spelling(family)
    if name in _MULTINOMIAL:
        from oblong.multinomial.method import MultinomialMethod

        return MultinomialMethod()
    if name in _COX or (name is None and re.match(r"\s*Surv\s*\(", str(formula))):
        from oblong.survival.method import CoxMethod

        return CoxMethod()
    return None


def _generalized(family: str | None, link: str | None) -> Method:
    from oblong.generalized.families import FAMILIES
    from oblong.generalized.method import GeneralizedMethod

    if family is None:
        owners = [name for name, kind in FAMILIES.items() if plain_spelling(link) in kind.links]
        if len(owners) != 1:
            raise InputError(f"{option('link', link)} needs a {option('family')} too.")
        [family] = owners
    return GeneralizedMethod(family=family, link=link)


@contextmanager
def pointing_to_family(method: Method, draft: Draft) -> Iterator[None]:
    """Least squares refuses a response of text, whose user most likely wants a logit."""
    try:
        yield
    except InputError as error:
        from oblong.tall.method import ExactMethod

        if isinstance(method, ExactMethod) and draft.response and draft.response.levels is not None:
            advice = (
                f"A response of two levels takes {option('family', 'binomial')}, and one of more "
                f"takes {option('family', 'multinomial')}."
            )
            raise InputError(f"{error} {advice}") from None
        raise
