"""``oblong.report``: one self-contained HTML page about a fit."""

import base64
import io
import warnings
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

import oblong
from oblong.core.files import PathLike, atomic_write
from oblong.core.summary import Summary, Table
from oblong.fitting.model import TableModel
from oblong.report.drawing import Panel
from oblong.report.forest import forest_panels
from oblong.report.plots import PANEL_INCHES, data_panels, estimator_of, model_panels
from oblong.tables.read.paths import files_named

# The browser sets the text, so it has every script's glyphs; fixed ids make pages repeatable.
_SVG_SETTINGS: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "oblong",
    "svg.image_inline": True,
    "text.usetex": False,
}
_MAX_LISTED = 5000


def report(
    model: Any, path: PathLike, *, title: str | None = None, data: Any = None, y: Any = None
) -> None:
    """Write a page with the finding, the failed checks, the pictures and the tables.

    The page holds no script and loads nothing, so it can be sent as one file.

    Parameters
    ----------
    model : a fitted estimator, or the result of `oblong.fit`
    path : str or Path
        It is replaced only once the page is complete.
    title : str, optional
        The heading. The default names the method.
    data, y : optional
        Rows to add residual plots for, as in `oblong.plot`.
    """
    estimator_of(model)
    write_page(model, model.summary(), path, title, data, y)


def write_page(
    model: Any,
    summary: Summary,
    path: PathLike,
    title: str | None = None,
    data: Any = None,
    y: Any = None,
) -> None:
    """A command's ``summary`` may hold more than the model's own, such as marginal effects."""
    panels = model_panels(model) | forest_panels(model)
    panels |= {} if data is None else data_panels(model, data, y)
    is_table = isinstance(model, TableModel)
    response = model.design_.response if is_table else None
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("oblong.report", "."), autoescape=True
    )
    page = templates.get_template("page.html").render(
        title=title or summary.title,
        summary=summary,
        response=response and response.label,
        n_columns=estimator_of(model).n_features_in_,
        estimator=repr(estimator_of(model)),
        pictures=[(_picture(panel), panel.caption) for panel in panels.values()],
        all_estimates=_all_estimates(summary),
        version=oblong.__version__,
    )
    inputs = [*model.inputs_, *files_named(data)] if is_table else []
    with atomic_write(path, inputs, "page") as file:
        file.write(page.encode(errors="replace"))


def _picture(panel: Panel) -> str:
    with matplotlib.rc_context(_SVG_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure, svg = Figure(PANEL_INCHES, layout="constrained"), io.BytesIO()
        panel.draw(figure.add_subplot())
        figure.savefig(
            svg,
            format="svg",
            dpi=200,
            metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]),
        )
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def _all_estimates(summary: Summary) -> Table | None:
    """The whole of ``tidy()``, where the summary shows only part of it and it is not vast."""
    n_terms = len(summary.estimates.get("term", ()))
    shown = max((len(table.columns.get("term", ())) for table in summary.tables), default=0)
    return Table("All estimates", summary.estimates) if shown < n_terms <= _MAX_LISTED else None
