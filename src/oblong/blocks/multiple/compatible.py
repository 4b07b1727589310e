"""Drawing a column that enters the fit through a curve or an interaction.

Its mean is then not linear in the response. So candidates are drawn without the response, and one
is kept by the likelihood that it gives the response: the substantive-model compatible step of
Bartlett, Seaman, White and Carpenter. That is right only if the fit's model is true. On real data
the likelihood is therefore tilted, until the same choice, made in the rows where the column is
known, leaves the fit's estimating equations as the known values do.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from oblong.blocks.multiple.outcome import Outcome
from oblong.blocks.multiple.predictors import Predictors
from oblong.core.ranges import ranges_within
from oblong.core.records import Array
from oblong.core.threads import stop_if_abandoned

# The present value is one of them, so any number leaves the right distribution. With c, a chain
# keeps that value in about one round of c.
CANDIDATES = 12
# Each feature is about 1 in size, so this expects the tilt to be of the likelihood's own order.
_PRIOR_PRECISION = 1.0
_PART_CELLS, _KEPT_PARTS = 2**18, 16  # Parts of 2 MB, of which 32 MB serve the line search.
_STEP_LENGTHS = np.array([1, 0.5, 0.25, 0.1, 0.03])  # Shares of a Newton step.
_LEAST_RESIDUAL_SHARE = 0.6  # A floor on 1 - k / n, which is the mean of 1 - leverage.
# Rows with extreme responses have the largest weights and scores, and would decide the tilt alone.
_MOST_WEIGHT = 5.0


@dataclass(frozen=True)
class Choice:
    """The choice among candidates for column j, in one round of one chain.

    ``means`` predicts the column without the response, and ``terms`` lists the predictors of the
    response. ``candidates`` are of shape (n_candidates, n_rows), and start with the present cells.
    """

    predictors: Predictors
    j: int
    Z: Array
    cells: Mapping[int, Array]
    means: Array
    outcome: Outcome
    terms: Array

    def improve_tilt(
        self,
        known: Array,
        candidates: Array,
        tilt: Array | float,
        weights: Array | None,
        rng: np.random.Generator,
    ) -> tuple[Array, Array]:
        """One Newton step of a conditional logit on some known cells, and a draw of its error."""
        weights = np.ones(len(known)) if weights is None else np.minimum(weights, _MOST_WEIGHT)
        sums = []
        kept: list[tuple[Array, Array, Array]] = []
        for span, log_likelihoods, features in self._parts(known, candidates):
            log_likelihoods += np.einsum(
                "fcr,f->cr", features, np.broadcast_to(tilt, len(features))
            )
            chances, own = np.exp(log_likelihoods - log_likelihoods.max(axis=0)), weights[span]
            chances /= chances.sum(axis=0)
            features -= np.einsum("fcr,cr->fr", features, chances)[:, None]
            scores = features[:, 0] @ np.column_stack([own, own * rng.standard_normal(len(own))])
            flat = (features * np.sqrt(chances * own)).reshape(len(features), -1)
            if len(kept) < _KEPT_PARTS:
                kept.append((features, chances, own))
            sums.append(np.column_stack([scores, flat @ flat.T]))
        total = np.sum(sums, axis=0)
        total[:, 0] -= _PRIOR_PRECISION * tilt
        information = total[:, 2:] + _PRIOR_PRECISION * np.eye(len(total))
        step, error = np.linalg.solve(information, total[:, :2]).T
        # The scores were fitted to these very rows, so they understate the error, as HC0 does.
        error /= max(
            1 - len(error) * (weights @ weights) / weights.sum() ** 2, _LEAST_RESIDUAL_SHARE
        )
        # Outlying responses make a full step overshoot, so it is cut to the best of some lengths.
        excess = np.sum([_excess_losses(step, *part) for part in kept], axis=0)
        excess *= weights.sum() / sum(own.sum() for *_, own in kept)
        excess += _PRIOR_PRECISION * (step @ step) * _STEP_LENGTHS**2 / 2
        best = np.argmin(excess - _STEP_LENGTHS * (step @ total[:, 0]))
        return tilt + step * _STEP_LENGTHS[best], error

    def draw(self, candidates: Array, tilt: Array, rng: np.random.Generator) -> Array:
        """New cells for the gaps."""
        gaps = self.predictors.columns[self.j].gaps
        kept = []
        for _, logs, features in self._parts(gaps, candidates):
            logs += np.tensordot(tilt, features, 1)
            kept.append((logs + rng.gumbel(size=logs.shape)).argmax(axis=0))  # A softmax draw.
        return candidates[np.concatenate(kept), np.arange(len(gaps))]

    def _parts(self, rows: Array, all_candidates: Array) -> Iterator[tuple[slice, Array, Array]]:
        """For ranges of rows, each candidate's log-likelihood and what the tilt is linear in."""
        changed, outcome = self.predictors.changed_by(self.j), self.outcome
        others, width = np.setdiff1d(self.terms, changed), len(all_candidates) * len(self.terms)
        for part in ranges_within(_PART_CELLS, len(rows), width, 64):
            stop_if_abandoned()
            some = rows[part]
            candidates = all_candidates[:, part]
            repeated = np.tile(some, len(candidates))
            values = self.predictors.values_of(self.j, self.cells, repeated, candidates.ravel())
            change = (values @ outcome.slopes[changed]).reshape(
                candidates.shape + outcome.slopes.shape[1:]
            )
            log_likelihoods, scores = outcome.evaluate(
                some, outcome.predictor[some] + change - change[0]
            )
            values = np.ascontiguousarray(values.T).reshape(-1, *candidates.shape)
            own = values[: self.means.shape[1]]
            features = [
                *(scores[:, None] * self.Z[some, others[:, None]][:, None]),
                *(scores[:, None] * values),
                log_likelihoods[None],
                values,
                own * self.means[some].T[:, None],
                own**2,
            ]
            yield part, log_likelihoods, np.concatenate(features)


def _excess_losses(step: Array, features: Array, chances: Array, weights: Array) -> Array:
    """How far the logit's loss lies above its tangent, at each length of a step."""
    moves = np.exp(np.minimum(np.tensordot(step, features, 1) * _STEP_LENGTHS[:, None, None], 50))
    return np.log(np.einsum("lcr,cr->lr", moves, chances) + 1e-300) @ weights
