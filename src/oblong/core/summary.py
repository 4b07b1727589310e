"""What a fit has to say, as data, and its text, HTML, Markdown, LaTeX and JSON forms."""

import html
import math
import re
import textwrap
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from oblong.core.errors import Caution
from oblong.core.rows.variables import Variables

_LATEX_WORDS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
# pdfLaTeX knows accented Latin letters, but these only as mathematics.
_LATEX_SYMBOLS = {"≥": "geq", "≤": "leq", "≠": "neq", "≈": "approx", "∞": "infty"} | {
    letter: name.capitalize() if letter.isupper() else name
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
    for name in [unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")]
}
_LATEX_SYMBOLS |= {"ς": "varsigma", "ϵ": "epsilon", "ϕ": "phi", "∆": "Delta", "∑": "sum"}
_LATEX_SYMBOLS |= {"√": "surd", "∂": "partial", "∈": "in", "⋅": "cdot", "✓": "surd"}
_LATEX_T1_ONLY = "ąęįųǫþðđŋĄĘĮŲǪÞÐĐŊ«»„\u2039\u203a\u201a"  # Not in the default encoding.
_LATEX_ESCAPES = str.maketrans(
    _LATEX_WORDS
    | {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"$\\{name}$" for mark, name in _LATEX_SYMBOLS.items()}
    | {chr(0x2080 + digit): f"$_{digit}$" for digit in range(10)}
    | {mark: f"$^{{{digit}}}$" for mark, digit in zip("⁰⁴⁵⁶⁷⁸⁹⁺⁻", "0456789+-", strict=True)}
    | {mark: rf"{{\fontencoding{{T1}}\selectfont {mark}}}" for mark in _LATEX_T1_ONLY}
    | dict.fromkeys("\u2009\u202f", r"\,")
    | {"−": "$-$", "\u2032": "$'$", "″": "$''$", "`": r"\textasciigrave{}"}
)


def format_value(value: Any) -> str:
    """A cell as one line of text. Missing values are blank."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else f"{value + 0.0:.6g}"
    # Control characters in a column name must not steer the terminal.
    return "" if value is None else re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(value))


def format_p_value(value: float) -> str:
    return "" if math.isnan(value) else "<1e-300" if value < 1e-300 else f"{value:.3g}"


def latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(_LATEX_ESCAPES))  # Two would make a dash.


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|$~])", r"\\\1", html.escape(text, quote=False))


@dataclass(frozen=True, repr=False)
class Table:
    """A titled table. ``columns`` maps each heading to its cells."""

    title: str
    columns: Mapping[str, Any]

    def _cells(self) -> list[list[str]]:
        columns = (
            [format_value(name), *map(format_p_value if name == "p_value" else format_value, cells)]
            for name, cells in self.columns.items()
        )
        return [list(row) for row in zip(*columns, strict=True)]

    def head(self, n_rows: int) -> "Table":
        """At most the first ``n_rows`` rows. The title says so if any were cut."""
        total = len(next(iter(self.columns.values())))
        if total <= n_rows:
            return self
        title = f"{self.title} (the first {n_rows:,} of {total:,})"
        return Table(title, {name: cells[:n_rows] for name, cells in self.columns.items()})

    def _is_text(self) -> list[bool]:
        return [any(isinstance(cell, str) for cell in cells) for cells in self.columns.values()]

    def __repr__(self) -> str:
        cells, is_text = self._cells(), self._is_text()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        layout = "  ".join(
            f"{{:{'<' if text else '>'}{width}}}"
            for text, width in zip(is_text, widths, strict=True)
        )
        head, *body = (layout.format(*row).rstrip() for row in cells)
        rule = "-" * (sum(widths) + 2 * len(widths) - 2)
        return "\n".join([format_value(self.title), head, rule, *body])

    def _repr_html_(self) -> str:
        sides = ["left" if text else "right" for text in self._is_text()]

        def line(row: list[str], tag: str) -> str:
            cells = (
                f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>'
                for cell, side in zip(row, sides, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        head, *body = self._cells()
        return (
            f'<table class="tex2jax_ignore mathjax_ignore"><caption>{html.escape(self.title)}'
            f"</caption><thead>{line(head, 'th')}</thead>"
            f"<tbody>{''.join(line(row, 'td') for row in body)}</tbody></table>"
        )

    def to_markdown(self) -> str:
        """The table as Markdown."""
        head, *body = ([markdown_text(cell) for cell in row] for row in self._cells())
        rule = [":--" if text else "--:" for text in self._is_text()]
        return "\n".join(f"| {' | '.join(row)} |" for row in [head, rule, *body])

    def to_latex(self) -> str:
        """The table as a LaTeX ``tabular``."""
        head, *body = (" & ".join(map(latex_text, row)) + r" \\" for row in self._cells())
        sides = "".join("l" if text else "r" for text in self._is_text())
        opening = rf"\begin{{tabular}}{{{sides}}}"
        return "\n".join([opening, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}"])


@dataclass(frozen=True, repr=False)
class Summary:
    """A fit in words and tables. Every family fills the same slots.

    Attributes
    ----------
    title
        What was fitted.
    n_obs, n_dropped
        Rows used, and rows left out for missing values before the fit.
    finding
        The result in a sentence or two of plain words.
    facts
        Single figures, by label.
    tables
        The tables shown, the main one first.
    estimates
        The columns of ``tidy()``.
    notes, cautions
        How to read the result, and the warnings.
    extras
        Further entries of the JSON form.
    checks
        Each check that the fit made, passed or not, and what it found.
    variables
        The terms that the estimates belong to, which pictures set.
    """

    title: str
    n_obs: int
    finding: str
    facts: Mapping[str, Any]
    tables: Sequence[Table]
    estimates: Mapping[str, Any]
    notes: Sequence[str] = ()
    cautions: Sequence[Caution] = ()
    extras: Mapping[str, Any] = field(default_factory=dict)
    n_dropped: int = 0
    checks: Mapping[str, str] = field(default_factory=dict)
    variables: Variables | None = None

    @property
    def warnings(self) -> list[str]:
        return [caution.message for caution in self.cautions]

    def labelled_facts(self) -> dict[str, str]:
        """The row counts and the facts, as text."""
        counts = {"Rows used": self.n_obs, "Rows dropped for missing values": self.n_dropped}
        return {label: format_value(value) for label, value in {**counts, **self.facts}.items()}

    def _remarks(self) -> list[str]:
        return [f"Warning: {text}" for text in self.warnings] + [f"Note: {n}" for n in self.notes]

    def __repr__(self) -> str:
        def wrap(text: str) -> str:
            return textwrap.fill(format_value(text), 96, break_on_hyphens=False)

        facts, title = self.labelled_facts(), format_value(self.title)
        width = max(map(len, facts))
        parts = [
            f"{title}\n{'=' * len(title)}",
            wrap(self.finding),
            "\n".join(f"{label:<{width}}  {value}" for label, value in facts.items()),
            *map(repr, self.tables),
            "\n".join(map(wrap, self._remarks())),
        ]
        return "\n\n".join(part for part in parts if part)

    def _repr_html_(self) -> str:
        facts = self.labelled_facts()
        tables = [Table(self.title, {"": list(facts), "value": list(facts.values())}), *self.tables]
        finding, *remarks = (
            f'<p class="tex2jax_ignore mathjax_ignore">{html.escape(text)}</p>'
            for text in [self.finding, *self._remarks()]
        )
        return "\n".join([finding, *(table._repr_html_() for table in tables), *remarks])

    def to_markdown(self) -> str:
        """The whole summary as Markdown."""
        facts = (
            markdown_text(f"{label}: {value}") for label, value in self.labelled_facts().items()
        )
        parts = [
            f"## {markdown_text(format_value(self.title))}",
            markdown_text(format_value(self.finding)),
            "\n".join(f"- {fact}" for fact in facts),
            *(
                f"**{markdown_text(table.title)}**\n\n{table.to_markdown()}"
                for table in self.tables
            ),
            *(markdown_text(format_value(remark)) for remark in self._remarks()),
        ]
        return "\n\n".join(parts)

    def to_latex(self) -> str:
        """The tables as LaTeX."""
        return "\n\n".join(table.to_latex() for table in self.tables)

    def to_dict(self) -> dict[str, Any]:
        """The object that ``--json`` prints. Values that are not finite become None."""
        content = {"n_obs": self.n_obs, "n_dropped": self.n_dropped, "warnings": self.warnings}
        if self.checks:
            content["checks"] = self.checks
        if "term" in self.estimates:
            content["coefficients"] = as_records(self.estimates)
        return _plain(content | dict(self.extras))


def as_records(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Columns as one dict per row."""
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
