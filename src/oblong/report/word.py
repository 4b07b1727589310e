"""A layout as a Word document, with a journal's three rules."""

from typing import Any, BinaryIO

from oblong.report.cells import Number
from oblong.report.layout import Layout
from oblong.tables.read.foreign import import_extra

_FONT, _POINTS, _NOTE_POINTS = "Times New Roman", 10, 9
_POINTS_PER_CHARACTER, _MARGIN_POINTS = 5.2, 14  # Of that font, and of a cell.
_WRAPPED_CHARACTERS = 14
_PAGE_MARGIN_POINTS = 72


def write_word(layout: Layout, file: BinaryIO) -> None:
    docx = import_extra("docx", "word", "A Word table")
    document, points = docx.Document(), docx.shared.Pt
    document.core_properties.author = document.core_properties.comments = ""
    style = document.styles["Normal"]
    style.font.name, style.font.size = _FONT, points(_POINTS)
    style.paragraph_format.space_before = style.paragraph_format.space_after = points(1)
    style.paragraph_format.line_spacing = 1.0
    if layout.caption:
        caption = document.add_paragraph(layout.caption, "Caption")
        caption.style.font.color.rgb = docx.shared.RGBColor(0, 0, 0)
        caption.style.font.size = points(_POINTS)
        caption.paragraph_format.keep_with_next = True
    widths = [points(width) for width in _fitted_widths(layout, document.sections[0], docx)]
    table = document.add_table(0, len(widths))
    table.autofit = False
    for column, width in zip(table.columns, widths, strict=True):
        column.width = width

    def add_row(label: str, texts: Any, *, is_head: bool = False) -> Any:
        row = table.add_row()
        for k, (cell, text) in enumerate(zip(row.cells, [label, *texts], strict=True)):
            _write(cell.paragraphs[0], text, is_centred=k > 0)
        if is_head:  # Word repeats these on each page.
            row._tr.get_or_add_trPr().append(docx.oxml.OxmlElement("w:tblHeader"))
        return row.cells

    rules = []
    for spans in layout.spans:
        cells = add_row("", [""] * len(layout.head), is_head=True)
        for span in spans:
            merged = cells[span.start + 1].merge(cells[span.stop])
            _write(merged.paragraphs[0], span.text, is_centred=True)
            rules.append(merged)
    rules += add_row("", layout.head, is_head=True)
    for rows in filter(None, (layout.body, layout.foot)):
        for row in rows:
            cells = add_row(row.label, row.cells)
            if row.indented:
                cells[0].paragraphs[0].paragraph_format.left_indent = points(_POINTS)
        rules += cells
    for side, ruled in (("top", table.rows[0].cells), ("bottom", rules)):
        for cell in ruled:
            _rule(cell, side, docx.oxml)
    for note in layout.notes:
        document.add_paragraph().add_run(note).font.size = points(_NOTE_POINTS)
    document.save(file)


def _fitted_widths(layout: Layout, section: Any, docx: Any) -> list[float]:
    """Figures never wrap. A table that is too wide for the page turns it, and then shrinks."""

    def length(cell: str, most: int) -> int:
        longest_word = max(map(len, cell.split()), default=0)
        return len(cell) if isinstance(cell, Number) else max(min(len(cell), most), longest_word)

    widths = [
        _MARGIN_POINTS
        + _POINTS_PER_CHARACTER
        * max(length(cell, _WRAPPED_CHARACTERS * (1 if k else 2)) + 2 * (not k) for cell in cells)
        for k, cells in enumerate(zip(*layout.grid, strict=True))
    ]
    section.left_margin = section.right_margin = docx.shared.Pt(_PAGE_MARGIN_POINTS)
    if sum(widths) > section.page_width.pt - 2 * _PAGE_MARGIN_POINTS:
        section.orientation = docx.enum.section.WD_ORIENT.LANDSCAPE
        section.page_width, section.page_height = section.page_height, section.page_width
    scale = min((section.page_width.pt - 2 * _PAGE_MARGIN_POINTS) / sum(widths), 1.0)
    return [width * scale for width in widths]


def _write(paragraph: Any, text: str, is_centred: bool) -> None:
    figures, stars = text.parts if isinstance(text, Number) else (text, "")
    if figures:
        paragraph.add_run(figures.replace("-", "−") if isinstance(text, Number) else figures)
    if stars:
        paragraph.add_run(stars).font.superscript = True
    paragraph.alignment = int(is_centred)


def _rule(cell: Any, side: str, oxml: Any) -> None:
    """python-docx has no call for borders."""
    properties, named = cell._tc.get_or_add_tcPr(), oxml.ns.qn
    if (borders := properties.find(named("w:tcBorders"))) is None:
        properties.append(borders := oxml.OxmlElement("w:tcBorders"))
    if borders.find(named(f"w:{side}")) is None:
        line = {named("w:val"): "single", named("w:sz"): "6", named("w:color"): "000000"}
        borders.append(oxml.OxmlElement(f"w:{side}", line))
