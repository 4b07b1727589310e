"""A multinomial logit on any source of rows, by Newton's method."""

import operator
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np

from oblong.core.errors import InputError, quote_names
from oblong.core.linalg.r_factor import check_width, factorise
from oblong.core.records import Array
from oblong.core.rows.block import Block, stack_blocks
from oblong.core.rows.classes import level_name
from oblong.core.rows.memory import HeldRows, MemoryRows
from oblong.core.rows.passes import Rows, block_length
from oblong.linear.covariance.choice import read_cov_type
from oblong.linear.covariance.one_step import CheckedClassical, OneStep
from oblong.linear.covariance.sandwich import Classical, square_root
from oblong.linear.factor import JointFactor
from oblong.linear.likelihood_fit import choose_errors, finish_likelihood, maximum_solution
from oblong.linear.maximum import CLOSE, EXACT, Maximum, maximise, with_bias_reduction
from oblong.linear.records import LinearFit
from oblong.multinomial.likelihood import (
    Layout,
    MultinomialExpansion,
    MultinomialLikelihood,
    score_block,
)
from oblong.multinomial.records import MultinomialFit, class_variables

_HELD_CELLS = 2**22  # 32 MB of design is expanded once, not in every pass.
# A fit to this many rows costs little beside one pass over eight times as many, and saves about 3.
_START_ROWS, _LEAST_THINNING = 2**15, 4
_MOST_CLASSES = 100  # A pass then takes 4,950 Gram matrices.
_FAR_MEAN = 100.0  # In standard deviations. A column so far from zero would cost 4 digits.


def fit_multinomial(
    rows: Rows,
    *,
    reference: object,
    fit_intercept: bool,
    cov_type: str,
    bias_reduction: bool | str,
    profiles: bool,
) -> MultinomialFit:
    variables = rows.variables
    cov_type = read_cov_type(cov_type)
    covariance = choose_errors(cov_type, variables.roles)
    if not (rows.labels or fit_intercept):
        raise InputError("There is nothing to fit: no columns and no intercept.")
    factor = JointFactor(rows, factorise(rows), fit_intercept)
    if factor.n_rows * len(rows.labels) <= _HELD_CELLS and not rows.is_expanded:
        rows = HeldRows(rows)
    classes, values, totals = _find_classes(rows, reference, factor.n_rows)
    check_width((len(classes) - 1) * (len(rows.labels) + 1))
    rank, means = factor.solve(), factor.r_factor.means[:-1]
    is_far = fit_intercept & (np.abs(means) > _FAR_MEAN * factor.r_factor.scales[:-1])
    layout = Layout(len(classes), means * (is_far & rank.kept[1:]), rank.kept)
    mean_weight = totals.sum() / factor.n_rows if variables.roles.weights else 1.0
    rows = rows.map(partial(_numbered, values, mean_weight))

    likelihood = MultinomialLikelihood(rows, layout)
    plain = _plain_maximum(likelihood, totals, factor.n_rows)
    maximum = with_bias_reduction(likelihood, plain, bias_reduction)
    is_regular = not (maximum.is_penalised or maximum.unbounded.any())
    if cov_type == "hc3":
        covariance = OneStep(len(classes))
    elif cov_type == "auto" and isinstance(covariance, Classical) and is_regular:
        meat = maximum.root.T @ maximum.at.score_products() @ maximum.root
        covariance = CheckedClassical(n_parts=len(classes), hc0_root=square_root(meat))
    shown, table = slice(1 - fit_intercept, None), layout.coefficients(maximum.estimate)
    flat = class_variables(variables, classes, fit_intercept)
    longest = max(block_length(len(flat.labels)) // len(classes), 256)
    linear = finish_likelihood(
        "multinomial",
        maximum,
        maximum_solution(maximum, np.tile(layout.kept[shown], len(classes) - 1)),
        rows.map(partial(score_block, layout, table, shown), flat, longest=longest),
        factor.n_rows,
        covariance,
        mean_weight=mean_weight,
        intercepts=np.arange(0, len(flat.labels) * fit_intercept, len(layout.kept)),
        profiles=profiles,
        cause="a class is absent from some group, or the columns separate it from another",
    )
    log_likelihood = mean_weight * maximum.at.log_likelihood
    return MultinomialFit(
        _unshifted(linear, layout),
        classes,
        totals,
        fit_intercept,
        log_likelihood,
        maximum.is_penalised,
        rank.relations,
    )


def _find_classes(rows: Rows, reference: object, n_rows: int) -> tuple[Array, Array, Array]:
    """The labels of the classes that have weight, the reference first, their y and that weight."""
    weights = rows.reduce(_class_weights, operator.add, "Counting classes")
    values, known = np.array(sorted(weights)), rows.variables.classes
    most = min(_MOST_CLASSES, max(n_rows // 2, 3))
    if not 2 <= len(values) <= most or (values % 1).any():
        labels = values if known is None else known[values.astype(np.intp)]
        shown = quote_names([level_name(label) for label in labels[:5]]) + "..." * (len(labels) > 5)
        raise InputError(
            f"The response has {'1 class,' if len(labels) == 1 else 'the values'} {shown}, but a "
            f"multinomial logit needs from 2 to {most} classes, which are text or whole numbers."
        )
    classes = values.astype(np.int64) if known is None else known[values.astype(np.intp)]
    names = [level_name(label) for label in classes]
    if reference is not None and level_name(reference) not in names:
        raise InputError(f"The reference {reference!r} is not a class: {quote_names(names)}.")
    first = 0 if reference is None else names.index(level_name(reference))
    order = np.append(first, np.delete(np.arange(len(values)), first))
    return classes[order], values[order], np.array([weights[value] for value in values[order]])


def _class_weights(block: Block) -> Counter[float]:
    y, low = block.y, block.y.min()
    codes = (y - low).astype(np.intp) if y.max() - low < len(y) else None
    if codes is not None and (codes == y - low).all():  # Whole numbers need no sorting.
        values = low + np.arange(codes.max() + 1)
    else:
        values, codes = np.unique(y, return_inverse=True)
    totals = np.bincount(codes, block.total_weights)
    counted = np.flatnonzero(totals)[: _MOST_CLASSES + 1]
    return Counter(dict(zip(values[counted].tolist(), totals[counted].tolist(), strict=True)))


def _numbered(values: Array, mean_weight: float, block: Block) -> Block:
    """A value that only rows of weight zero have may take any number."""
    weights = None if block.weights is None else block.weights / mean_weight
    if (values == np.arange(len(values))).all():
        return replace(block, weights=weights)
    order = values.argsort()
    places = values[order].searchsorted(block.y).clip(max=len(values) - 1)
    return replace(block, y=order[places].astype(np.float64), weights=weights)


def _plain_maximum(
    likelihood: MultinomialLikelihood, totals: Array, n_rows: int
) -> Maximum[MultinomialExpansion] | None:
    """From the classes' shares or, on many rows, from a fit to some of them.

    That fit's information also serves for the first step, whose pass then needs no Gram matrix.
    """
    layout, step = likelihood.layout, n_rows // _START_ROWS
    table = np.zeros((len(totals) - 1, len(layout.kept)))
    table[:, 0] = np.log(totals[1:] / totals[0])
    start = table.ravel()[layout.marks]
    if step < _LEAST_THINNING:
        return maximise(likelihood, start, EXACT)
    pieces = likelihood.rows.reduce(partial(_thinned, step), operator.add, "Starting")
    rough = maximise(MultinomialLikelihood(MemoryRows(stack_blocks(pieces)), layout), start, 1.0)
    if rough is not None and not rough.unbounded.any():
        start = rough.estimate
        nearer = start + rough.root @ (likelihood.gradient(start) @ rough.root) / step
        # The thinned fit is some √k of its own errors off, so a far longer step is not trusted.
        moved = nearer - start
        if moved @ rough.at.information @ moved < 4 * len(start):
            start = nearer
    return maximise(likelihood, start, CLOSE)


def _thinned(step: int, block: Block) -> list[Block]:
    """Rows at uneven distances, so that no period in the table's order can hide a class."""
    n_rows = block.X.n_rows
    rows = np.random.default_rng(block.start).integers(n_rows, size=n_rows // step + 1)
    return [replace(block, clusters=()).select(np.sort(rows))]


def _unshifted(fit: LinearFit, layout: Layout) -> LinearFit:
    """Each class's intercept, from that at the shift."""
    if not layout.shift.any():
        return fit
    intercepts = np.arange(1, len(fit.kept), len(layout.kept))

    def moved(rows: Array) -> Array:
        rows = rows.copy()
        for first in intercepts:
            rows[first] -= layout.shift @ rows[first + 1 : first + len(layout.kept)]
        return rows

    if (profile := fit.profile) is not None:
        for cells in (profile.statistics, profile.p_values, profile.lower, profile.upper):
            cells[intercepts] = np.nan
    errors = fit.uncertainty
    design_root = None if errors.design_root is None else moved(errors.design_root)
    errors = replace(errors, root=moved(errors.root), design_root=design_root)
    slopes = moved(np.append(0.0, fit.slopes))[1:]
    return replace(fit, slopes=slopes, uncertainty=errors)
