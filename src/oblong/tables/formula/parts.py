"""A formula's parts, as text, before any column is looked at."""

from dataclasses import dataclass, field

TermTexts = tuple[str, ...]  # The text of each factor in a product.


@dataclass
class Tree:
    """The parts of ``response ~ terms + [instrumented ~ instruments] | absorbed``.

    ``slopes`` pairs an absorbed term with each factor in its square brackets. ``labels`` gives the
    name of each factor whose text had to be rewritten.
    """

    response: str | None = None
    terms: list[TermTexts] = field(default_factory=list)
    intercept: bool = True
    instrumented: list[TermTexts] = field(default_factory=list)
    instruments: list[TermTexts] = field(default_factory=list)
    absorbed: list[TermTexts] = field(default_factory=list)
    slopes: list[tuple[TermTexts, str]] = field(default_factory=list)
    strata: list[str] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)

    @property
    def sloped(self) -> list[TermTexts]:
        return [(factor,) for _, factor in self.slopes]
