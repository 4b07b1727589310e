"""A source and a design together: the rows that a method is fitted to."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from oblong.core.errors import Caution, InputError, quote_names
from oblong.core.linalg.r_factor import MAX_COLUMNS, check_width
from oblong.core.linalg.tiles import is_worth_a_kernel
from oblong.core.method import Accepts, Method
from oblong.core.option_names import on_command_line
from oblong.core.rows.block import Block
from oblong.core.rows.calendar import Calendar
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.memory import HeldRows, MemoryRows
from oblong.core.rows.passes import DerivedColumns, Part, Rows, block_length
from oblong.core.rows.variables import Key, Variables
from oblong.tables.blocks import Recipe, select_columns
from oblong.tables.formula.coded import expanded_bytes, held_width
from oblong.tables.formula.condition import picking, read_condition
from oblong.tables.formula.design import (
    COLUMN,
    column_names,
    factors_of,
    is_survival,
    slope_terms,
    term_spans,
    width_of,
)
from oblong.tables.formula.draft import (
    Draft,
    Request,
    draft_columns,
    for_filling,
    resolve_roles,
    without_identifiers,
    without_text,
)
from oblong.tables.formula.parser import draft_formula
from oblong.tables.formula.settle import settle
from oblong.tables.formula.survival import reading_numbers
from oblong.tables.lags.source import with_lags
from oblong.tables.read.scan import DaskScan, Scan, Selection
from oblong.tables.read.source import Source
from oblong.tables.read.whole import WholeScan, fits_in_memory
from oblong.tables.repeats import count_repeats

# Text with more levels would swamp the other columns of an imputation, unless it is asked for.
_MOST_IMPUTED_LEVELS = 100
_MOST_HELD_BYTES = 2**27  # As much as a file's cells may take.
_MOST_COPIED_CELLS = 2**20  # So few become one array, which BLAS reads with no further copy.


class Dataset(Rows):
    """Expands the design a block at a time."""

    def __init__(self, recipe: Recipe, scan: Scan, found: Sequence[Caution]) -> None:
        self.recipe, self.scan, self.found = recipe, scan, found
        self.design, self.variables = recipe.design, recipe.variables
        self.in_memory = scan.in_memory or not (scan.source.paths or isinstance(scan, DaskScan))

    def reduce(
        self,
        summarise: Callable[[Block], Part],
        merge: Callable[[Part, Part], Part],
        description: str = "Fitting",
        *,
        longest: int | None = None,
    ) -> Part:
        each = partial(self.recipe.summarise, summarise)
        longest = longest or block_length(len(self.labels), held_width(self.design.terms))
        return self.scan.reduce(each, merge, description, longest=longest)

    def expect_one_pass(self) -> None:
        self.scan.spills = False

    def expect_one_pass_if(self, test: Callable[[Block], bool]) -> None:
        self.scan.is_last_pass = partial(self.recipe.summarise, test, start=0)

    def derived_columns(self) -> DerivedColumns | None:
        from oblong.tables.formula.derived import find_derived

        return find_derived(self.design.terms, self.scan, self.variables.roles.weights)

    def gather(self) -> Block:
        if self.scan.source.headers[0].matrix:  # It is one chunk, and may be sparse.
            for cells in list(self.scan.complete_cells("Reading")):
                return self.recipe.block(cells)
        return super().gather()

    def rows(self) -> Rows:
        """For a fit. A frame's plain columns come as they are, and its terms are expanded once."""
        if self.recipe.sparse and self.scan.source.headers[0].matrix:
            return MemoryRows(self.gather(), self.variables)
        parts = list(self.scan.complete_cells("Reading")) if self.in_memory else []
        if not parts:
            return self
        n_cells = self.scan.tally.n_rows * held_width(self.design.terms)
        terms = [*self.design.terms, *self.recipe.instruments]
        if any(factors_of(terms)) and n_cells > _MOST_COPIED_CELLS:
            n_bytes = self.scan.tally.n_rows * expanded_bytes(terms)
            return HeldRows(self) if n_bytes <= _MOST_HELD_BYTES else self
        rows = _in_memory(self.recipe.block(parts[0]), self.variables)
        rows.derived_columns = self.derived_columns  # type: ignore[method-assign]
        return rows

    def distinct_rows(self) -> Rows | None:
        """The same with each repeated row once, beside its frequency. None unless that pays."""
        design, roles = self.design, self.variables.roles
        if (
            not self.in_memory
            or roles.frequencies
            or roles.time
            or self.scan.source.headers[0].matrix
        ):
            return None
        # A user's function may look at other rows, and frequencies would be the trials of shares.
        terms = [*design.terms, *self.recipe.instruments, *slope_terms(design.slopes)]
        factors = [*factors_of(terms), *filter(None, [design.response])]
        if not all(isinstance(factor.expression, str) for factor in factors):
            return None
        if self.recipe.response_range and design.response and design.response.expression != COLUMN:
            return None
        for cells in list(self.scan.complete_cells("Reading")):
            if (repeats := count_repeats(cells)) is not None:
                block = replace(self.recipe.block(cells.select(repeats[0])), frequencies=repeats[1])
                roles = replace(roles, frequencies="repeats")
                return _in_memory(block, replace(self.variables, roles=roles))
        return None

    @property
    def n_dropped(self) -> int:
        return self.scan.tally.n_dropped

    @property
    def cautions(self) -> tuple[Caution, ...]:
        """What to tell the user about the table, once a pass has been made."""
        return (*self.found, *self.scan.cautions)


def _in_memory(block: Block, variables: Variables) -> MemoryRows:
    X = block.X
    is_small = X.n_rows * X.n_columns <= _MOST_COPIED_CELLS and not is_worth_a_kernel(X)
    if is_small and not X.coded and X.sparse is None:
        block = replace(block, X=Matrix(X.to_numpy(), X.n_rows, X.names))
    return MemoryRows(block, variables)


def draft_request(source: Source, request: Request) -> Draft:
    """What a request asks for. Only the first rows are read, to tell numbers from text."""
    request = replace(request, roles=resolve_roles(source, request.roles))
    where = read_condition(source, request)
    if request.formula is None:
        return replace(draft_columns(source, request), where=where)
    if request.y is not None or request.x is not None:
        raise InputError("Give either a formula, or the response and predictors, not both.")
    return replace(draft_formula(source, request), where=where)


def _suited(source: Source, draft: Draft, accepts: Accepts) -> Draft:
    if accepts.imputes:
        draft = for_filling(source, without_identifiers(source, draft, _MOST_IMPUTED_LEVELS))
    response = draft.response
    if response is None:
        if accepts.imputes:
            return draft
        if accepts.response:
            flag = "with --y or " if on_command_line() else ""
            raise InputError(f"Name the response, {flag}on the left of the formula's ~.")
        return without_text(without_identifiers(source, draft))
    if not accepts.response:
        raise InputError("This method takes no response. Leave the left of the formula's ~ empty.")
    if is_survival(response):
        if accepts.response != "survival":
            raise InputError(
                f"{response.label} is a survival time, which this method does not take."
            )
        response = reading_numbers(response)
    elif accepts.response == "survival":
        raise InputError("Write a survival response as Surv(time, event) ~ ... in a formula.")
    elif accepts.response == "numbers":  # Text then gets the error that points at its cell.
        if response.label in draft.codings:
            raise InputError(f"The response {response.label} must be a number, not a category.")
        if response.levels is not None:
            response = replace(response, texts=(), levels=None)
    return replace(draft, response=response)


Scanner = Callable[[Selection], tuple[Scan, Calendar | None]]


def open_scan(
    source: Source, panel: tuple[Key, ...], on_dask: bool, selection: Selection
) -> tuple[Scan, Calendar | None]:
    """A scan of some columns, among which may be lags, and the calendar that those follow."""
    source, calendar = with_lags(source, panel, selection)
    kind = WholeScan if fits_in_memory(source, selection) else Scan
    kind = DaskScan if on_dask or source.partitions is not None else kind
    return kind(source, selection), calendar


def open_dataset(
    source: Source,
    draft: Draft,
    method: Method,
    scanner: Scanner | None = None,
    *,
    keep_gaps: bool = False,
) -> Dataset:
    """Work out the design for a method, from the rows that it can use or that will be filled.

    A ``scanner`` supplies the rows in place of a plain scan: from Dask, or already parsed.
    """
    accepts = (
        replace(method.accepts, missing_x=True, missing_y=True) if keep_gaps else method.accepts
    )
    method.check_roles(draft.roles.given, bool(draft.instruments))
    draft = _suited(source, draft, accepts)
    if accepts.streams:
        check_width(len(draft.terms))
    selection = select_columns(
        [*draft.terms, *draft.instruments, *slope_terms(draft.slopes)],
        [] if draft.response is None else [(draft.response,)],
        draft.roles,
        accepts.missing_x,
        accepts.missing_y,
    )
    scanner = scanner or partial(open_scan, source, draft.roles.panel, False)
    scan, calendar = scanner(picking(selection, draft.where))
    settled = settle(draft, scan, accepts.imputes)
    design, response = replace(settled.design, calendar=calendar), settled.design.response
    width = width_of([*design.terms, *settled.instruments])
    if accepts.streams:
        check_width(width)
    elif width - len(design.terms) > MAX_COLUMNS:
        raise InputError(
            f"Categories and bases would add {width - len(design.terms):,} columns, and the limit "
            f"is {MAX_COLUMNS:,}. Merge some levels or leave some terms out."
        )
    elif not width and "strata" not in accepts.roles:  # Without columns, Cox still gives curves.
        raise InputError(f"{source.name} has no numeric column left to use.")
    variables = Variables(
        column_names(design.terms),
        terms=term_spans(design.terms),
        response=response.label if response else None,
        classes=np.array(response.levels, dtype=object) if response and response.levels else None,
        roles=draft.roles,
        instrumented=tuple(column_names(settled.instrumented)),
        instruments=tuple(column_names(settled.instruments)),
    )
    if repeated := [name for name, count in Counter(variables.labels).items() if count > 1]:
        raise InputError(f"The design has several columns named {quote_names(repeated)}.")
    recipe = Recipe(
        design, variables, settled.instruments, accepts.response_range, sparse=accepts.sparse
    )
    return Dataset(recipe, scan, settled.cautions)
