"""Which method a family and a link ask for, in ``oblong.fit`` and in ``oblong regress`` alike."""

from collections.abc import Iterator
from contextlib import contextmanager

from oblong.core.errors import InputError
from oblong.core.method import Method
from oblong.core.option_names import option
from oblong.tables.formula.draft import Draft
from oblong.tall.method import ExactMethod


def choose_regression(method: Method | None, family: str | None, link: str | None) -> Method:
    """The method given, with any family and link set. Without one they choose it."""
    given = {
        name: given for name, given in (("family", family), ("link", link)) if given is not None
    }
    if method is None and given:
        from oblong.generalized.families import FAMILIES
        from oblong.generalized.method import GeneralizedMethod

        owners = [name for name, kind in FAMILIES.items() if link in kind.links]
        if family is None and len(owners) != 1:
            raise InputError(f"{option('link', link)} needs a {option('family')} too.")
        return GeneralizedMethod(family=owners[0] if family is None else family, link=link)
    method = ExactMethod() if method is None else method
    method.set_options(**given)
    return method


@contextmanager
def pointing_to_family(method: Method, draft: Draft) -> Iterator[None]:
    """Least squares refuses a response of text, whose user most likely wants a logit."""
    try:
        yield
    except InputError as error:
        if isinstance(method, ExactMethod) and draft.response and draft.response.levels is not None:
            advice = f"A response of two levels takes {option('family', 'binomial')}."
            raise InputError(f"{error} {advice}") from None
        raise
