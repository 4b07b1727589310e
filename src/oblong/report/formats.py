"""A layout as text, Markdown, CSV, HTML and LaTeX."""

import csv
import html
import io
import re
import textwrap
from collections.abc import Sequence

from oblong.core.summary import markdown_text
from oblong.report.cells import Latex, Number, latex_of
from oblong.report.layout import Layout, Row, Span

_GAP = "  "
_FORMULA_MARKS = ("=", "+", "-", "@")  # A spreadsheet would run a cell that starts with one.
_LATEX_CELL_CHARACTERS = 14  # Longer words in the foot are stacked, so that six fits fill a page.
_LATEX_LABEL_CHARACTERS, _FEWEST_NOTE_CHARACTERS = 26, 60
_ARTICLE_CHARACTERS = 72  # Across the text of LaTeX's article class, at 10 points.
_STYLE = (
    "body{font-family:Georgia,serif;margin:2rem}table{border-collapse:collapse}"
    "th,td{padding:.15rem .8rem}caption{padding-bottom:.5rem}"
)


def _label(row: Row, indent: str) -> str:
    return indent * row.indented + row.label


def _widths(layout: Layout, rows: Sequence[Sequence[str]]) -> list[int]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for span in (span for spans in layout.spans for span in spans):
        widths[span.stop] += max(len(span.text) - _span_width(widths, span), 0)
    return widths


def _span_width(widths: Sequence[int], span: Span) -> int:
    return sum(widths[span.start + 1 : span.stop + 1]) + len(_GAP) * (span.stop - span.start - 1)


def as_text(layout: Layout) -> str:
    body, foot = (
        [[_label(row, _GAP), *row.cells] for row in rows] for rows in (layout.body, layout.foot)
    )
    widths = _widths(layout, [head := ["", *layout.head], *body, *foot])
    rule = "-" * (sum(widths) + len(_GAP) * (len(widths) - 1))

    def line(row: Sequence[str]) -> str:
        cells = (cell.rjust(width) for cell, width in zip(row[1:], widths[1:], strict=True))
        return _GAP.join([row[0].ljust(widths[0]), *cells]).rstrip()

    lines = [layout.caption or "Estimates"]
    for spans in map(layout.filled, layout.spans):
        cells = [(span.text, _span_width(widths, span)) for span in spans]
        lines.append(_spanning_line(widths[0], [text.center(width) for text, width in cells]))
        lines.append(
            _spanning_line(widths[0], [("-" if text else " ") * width for text, width in cells])
        )
    lines += [line(head), rule, *map(line, body), *([rule, *map(line, foot)] if foot else []), rule]
    return "\n".join([*lines, *(textwrap.fill(note, max(len(rule), 96)) for note in layout.notes)])


def _spanning_line(indent: int, cells: Sequence[str]) -> str:
    return _GAP.join([" " * indent, *cells]).rstrip()


def as_markdown(layout: Layout) -> str:
    rows = [
        ["", *map(markdown_text, layout.full_head)],
        [":--", *["--:"] * len(layout.head)],
        *(
            ["&emsp;" * row.indented + markdown_text(row.label), *map(markdown_text, row.cells)]
            for row in (*layout.body, *layout.foot)
        ),
    ]
    caption = [f"**{markdown_text(layout.caption.strip())}**"] if layout.caption else []
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return "\n\n".join([*caption, table, *map(_markdown_paragraph, layout.notes)])


def _markdown_paragraph(text: str) -> str:
    text = markdown_text(text.strip())
    return re.sub(r"^(?=[#+-])|^(\d+)(?=[.)](?: |$))", r"\1\\", text)  # Or a list would start.


def as_csv(layout: Layout) -> str:
    """The headings come first, so that programs can read it. The caption joins the notes."""

    def inert(cell: str) -> str:
        is_formula = cell.lstrip().startswith(_FORMULA_MARKS) and not isinstance(cell, Number)
        return "'" * is_formula + cell

    remarks = [text for text in (layout.caption, *layout.notes) if text]
    rows = [
        ["", *layout.full_head],
        *([_label(row, _GAP), *row.cells] for row in (*layout.body, *layout.foot)),
        *([text, *[""] * len(layout.head)] for text in remarks),
    ]
    csv.writer(file := io.StringIO()).writerows([map(inert, row) for row in rows])
    return file.getvalue()


def as_html(layout: Layout) -> str:
    line, n_columns = "1px solid currentColor", len(layout.head) + 1

    def cell(tag: str, text: str, style: str = "text-align:center", span: int = 1) -> str:
        figures, stars = text.parts if isinstance(text, Number) else (text, "")
        raised = f'<sup style="position:absolute">{stars}</sup>' if stars else ""
        across = f' colspan="{span}"' * (span > 1)
        return f'<{tag}{across} style="{style}">{html.escape(figures)}{raised}</{tag}>'

    def section(rows: Sequence[Row]) -> str:
        lines = (
            cell("td", row.label, "text-align:left" + ";padding-left:2em" * row.indented)
            + "".join(cell("td", text) for text in row.cells)
            for row in rows
        )
        return (
            f'<tbody style="border-bottom:{line}"><tr>'
            + "</tr>\n<tr>".join(lines)
            + "</tr></tbody>"
        )

    def spanning(span: Span) -> str:
        style = "text-align:center" + f";border-bottom:{line}" * bool(span.text)
        return cell("th", span.text, style, span.stop - span.start)

    heads = [[spanning(span) for span in layout.filled(spans)] for spans in layout.spans]
    heads.append([cell("th", text) for text in layout.head])
    notes = (cell("td", note, "text-align:left;font-size:85%", n_columns) for note in layout.notes)
    named = f' id="{html.escape(layout.label)}"' if layout.label else ""
    parts = [
        f'<table{named} class="tex2jax_ignore mathjax_ignore" style="border-collapse:collapse">',
        f"<caption>{html.escape(layout.caption)}</caption>" if layout.caption else "",
        f'<thead style="border-top:{line};border-bottom:{line}">',
        *(f"<tr><th></th>{''.join(cells)}</tr>" for cells in heads),
        "</thead>",
        *(section(rows) for rows in (layout.body, layout.foot) if rows),
        f"<tfoot>{''.join(f'<tr>{note}</tr>' for note in notes)}</tfoot></table>",
    ]
    return "\n".join(filter(None, parts))


def as_page(layout: Layout) -> str:
    title = html.escape(layout.caption or "Estimates")
    return (
        f'<!doctype html>\n<html lang="en">\n<head><meta charset="utf-8"><title>{title}</title>'
        f"<style>{_STYLE}</style></head>\n<body>\n{as_html(layout)}\n</body>\n</html>"
    )


def as_latex(layout: Layout, booktabs: bool) -> str:
    """A ``tabular``, inside a ``table`` if it has a caption."""
    rules = (r"\toprule", r"\midrule", r"\bottomrule") if booktabs else (r"\hline",) * 3
    lines = [rf"\begin{{tabular}}{{l{'c' * len(layout.head)}}}", rules[0]]
    under = r"\cmidrule(lr)" if booktabs else r"\cline"
    for spans in layout.spans:
        cells = (
            rf"\multicolumn{{{span.stop - span.start}}}{{c}}{{{latex_of(span.text)}}}"
            for span in layout.filled(spans)
        )
        lines.append(_latex_row(["", *cells]))
        lines.append("".join(f"{under}{{{span.start + 2}-{span.stop + 1}}}" for span in spans))
    lines.append(_latex_row(["", *map(_stacked, layout.head)]))
    for rows in filter(None, (layout.body, layout.foot)):
        lines.append(rules[1])
        for row in rows:
            label = _stacked(row.label, _LATEX_LABEL_CHARACTERS, "b", "l")
            lines.append(_latex_row([r"\quad " * row.indented + label, *map(_stacked, row.cells)]))
    lines += [rules[2], *_latex_notes(layout), r"\end{tabular}"]
    if not layout.caption:
        return "\n".join(lines)
    label = rf"\label{{{layout.label}}}" if layout.label else ""
    caption = rf"\caption{{{latex_of(layout.caption)}}}{label}"
    opening = [r"\begin{table}[htbp]", r"\centering", caption, r"\smallskip"]
    if _latex_width(layout) > _ARTICLE_CHARACTERS:  # It shrinks, and may then use both margins.
        opening += [r"\footnotesize\setlength{\tabcolsep}{5pt}", r"\makebox[\linewidth]{%"]
        lines[-1] += "}"
    return "\n".join([*opening, *lines, r"\end{table}"])


def _latex_row(cells: Sequence[str]) -> str:
    # The row before would take a [ or a * at the start for its own.
    return "{}" * cells[0].startswith(("[", "*")) + " & ".join(cells) + r" \\"


def _wrapped(text: str, width: int) -> list[str]:
    if isinstance(text, Latex | Number):
        return [latex_of(text)]
    lines = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
    return list(map(latex_of, lines))


def _stacked(
    cell: str, width: int = _LATEX_CELL_CHARACTERS, line: str = "t", side: str = "c"
) -> str:
    if len(lines := _wrapped(cell, width)) < 2:
        return "".join(lines)
    return rf"\begin{{tabular}}[{line}]{{@{{}}{side}@{{}}}}" + r"\\".join(lines) + r"\end{tabular}"


def _latex_width(layout: Layout) -> int:
    """In characters, once long words are stacked."""
    limits = [_LATEX_LABEL_CHARACTERS, *[_LATEX_CELL_CHARACTERS] * len(layout.head)]
    return sum(
        len(_GAP)
        + max(len(cell) if isinstance(cell, Number) else min(len(cell), most) for cell in cells)
        for most, cells in zip(limits, zip(*layout.grid, strict=True), strict=True)
    )


def _latex_notes(layout: Layout) -> list[str]:
    """Cut to about the table's width, since a longer line would stretch its last column."""
    width = max(_latex_width(layout) - len(layout.head) * len(_GAP), _FEWEST_NOTE_CHARACTERS)
    return [
        rf"\multicolumn{{{len(layout.head) + 1}}}{{l}}{{\footnotesize {line}}} \\"
        for note in layout.notes
        for line in _wrapped(note, width)
    ]
