"""Column names that neither Python nor formulaic would read as one word, such as ``PM2.5``."""

import keyword
import re

from oblong.tables.read.source import Source

_QUOTED = (
    r"""`(?P<ticked>[^`]*)`|\bQ\((?P<q>["'])(?P<named>.*?)(?P=q)\)|(?P<text>"[^"]*"|'[^']*')"""
)
_ALIAS = re.compile(r"\b_column(\d+)_\b")


class Aliases:
    """Gives each column a stand-in that is a plain identifier."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.numbers: dict[str, int] = {}
        self.names: list[str] = []

    def of(self, name: str) -> str:
        if (name := self.source.resolve(name)) not in self.numbers:
            self.numbers[name] = len(self.names)
            self.names.append(name)
        return f"_column{self.numbers[name]}_"

    def hide(self, formula: str) -> str:
        folded = formula.casefold()
        odd = [
            name
            for name in self.source.headers[0].names
            if name.casefold() in folded
            and (keyword.iskeyword(name) or not name.isidentifier())
            and re.search(r"[^\W\d]", name)
        ]
        bare = "|".join(map(re.escape, sorted(odd, key=len, reverse=True))) or "(?!)"

        def swap(match: re.Match[str]) -> str:
            name = match["ticked"] or match["named"] or match["bare"]
            # Inside a function Python would read ^ as "exclusive or".
            return self.of(name) if name else "**" if match[0] == "^" else match[0]

        return re.sub(rf"{_QUOTED}|(?<![\w.])(?P<bare>(?i:{bare}))(?![\w.(])|\^", swap, formula)

    def show(self, text: str) -> str:
        names = self.names
        return _ALIAS.sub(
            lambda match: names[int(match[1])] if int(match[1]) < len(names) else match[0], text
        )
