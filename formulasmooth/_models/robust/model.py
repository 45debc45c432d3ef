"""Robust linear models, and their result."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

import numpy as np
import pandas as pd

from formulasmooth._base import Deferred, Matrix, Vector, cached, dot
from formulasmooth._base.errors import Error, listing, one_of, refuse_unused, warn, whole
from formulasmooth._models.robust import estimate
from formulasmooth._models.robust.estimate import exchanged
from formulasmooth._models.solved import least_squares_start, orthonormal, solved_state, workings_of
from formulasmooth._numerics import triangle_of
from formulasmooth._report import Block, Facts, Text, number
from formulasmooth._results import BasisFit
from formulasmooth._smoothing import BasisSmoother, LeastSquares, recalled
from formulasmooth._smoothing.reweighting import PSI, Psi
from formulasmooth._state import Call, Feature, InMemory, Method, RegressionState, SmootherEquations, TermTest
from formulasmooth._state.normal import NormalErrors, NormalRows

SHOWN = 5  # rows of least weight that the summary names
FLAT = 1e-8  # the loss is flat in a direction with this share of the weighted fit's curvature
LACKS = {
    Feature.SELECTION: "It maximises no likelihood, and each fit has its own scale, so no AIC compares two "
    "of them. Test terms with fs.drop1, or search those of fs.rq.",
    Feature.SIMULTANEOUS_INTERVAL: 'It needs a fit that is linear in the response. Use "confidence".',
}
ALONE = 1e-6  # a rejected row with a hat value above this has only rejected rows to share it with


def psi_name(psi: str | None, method: str) -> str:
    """The weight that these arguments of ``rlm`` choose."""
    return psi or ("huber" if method == "M" else "bisquare")


class RobustRows(NormalRows):
    """A rejected row has hat value 0, though the smoother must give it a trace of weight."""

    likelihood: "RobustErrors"

    @cached
    def hat(self) -> Vector:
        return self.sweep.hat * (self.likelihood.robustness > 0)

    def cooks_distance(self, edf: float, sigma: float) -> Vector:
        """It is reduced for the rows that the fit gives less weight."""
        return self.likelihood.robustness * super().cooks_distance(edf, sigma)


@dataclass(frozen=True, eq=False)
class RobustErrors(NormalErrors):
    """Normal errors of this scale, among outliers. The smoother is the last weighted fit."""

    rows_class = RobustRows
    psi: Psi
    scale: float
    robustness: Vector


def m_equations(state: RegressionState) -> SmootherEquations:
    """The bread of an M-estimate weights each row by the slope of psi: by its size, in R's sandwich."""
    errors, rows, smoother = cast(RobustErrors, state.workings.likelihood), state.rows, state.workings.basis
    if not errors.scale:
        return SmootherEquations(state, np.zeros(smoother.root.shape))
    slopes = rows.weights * errors.psi.slope(rows.pearson / (errors.psi.cutoff * errors.scale))
    rotated = smoother.rotated(smoother.points[:])
    values, vectors = np.linalg.eigh((rotated.T * np.abs(slopes)) @ rotated)
    if values[0] < FLAT:
        raise Error(
            "This sandwich covariance does not exist: only outliers decide some coefficient, as in a "
            "level of two distant rows. Merge that level with another, or use the default errors."
        )
    return SmootherEquations(state, smoother.root @ (vectors / np.sqrt(values)))


class RobustFit(BasisFit):
    """A robust linear model. Hat values and influence are those of its last weighted fit."""

    @property
    def robustness(self) -> pd.Series:
        """The factor on each row's weight: 1 for an ordinary row, and less for an outlier. R: ``fit$w``."""
        return self._series("robustness", lambda rows: cast(RobustRows, rows).likelihood.robustness)

    def _kept_options(self, changes: Mapping[str, Any]) -> Mapping[str, Any]:
        options = super()._kept_options(changes)
        return options if changes.get("method", options["method"]) == "MM" else {**options, "seed": 0}

    def _model_blocks(self) -> list[Block]:
        weights = cast(RobustRows, self._state.rows).likelihood.robustness
        shown = min(SHOWN, len(weights))
        low = np.flatnonzero((weights <= np.partition(weights, shown - 1)[shown - 1]) & (weights < 1))
        low = low[np.argsort(weights[low], kind="stable")[:shown]]
        labels = self._state.frame.rows.index[low]
        rows = ", ".join(f"{label} ({number(w, 3)})" for label, w in zip(labels, weights[low], strict=True))
        facts = [
            ("Method", self._state.method.name),
            ("Least weight", rows or "every row has its full weight"),
            ("Below half weight", f"{np.count_nonzero(weights < 0.5):,} of {len(weights):,} rows"),
        ]
        return [Text(self._sigma_lines()), Facts(facts, "Robustness:")]

    def _notes(self) -> list[str]:
        caveat = "Hat values and the leave-one-out error hold the final weights. Sigma is robust; MSE is not."
        return [*super()._notes(), caveat]


def rlm(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    env: Mapping[str, Any] | None = None,
    psi: Literal["huber", "bisquare"] | None = None,
    method: Literal["M", "MM"] = "M",
    seed: int = 0,
) -> RobustFit:
    """Fit a linear model that resists outliers. R: ``MASS::rlm``, run to convergence.

    The fit's ``sigma`` is the robust scale, and ``robustness`` the factor on each row's weight.

    >>> fit = fs.rlm("dist ~ speed", fs.datasets.load("cars"))
    >>> fit.coef.round(2).to_dict(), int(fit.robustness.idxmin())
    ({'(Intercept)': -16.53, 'speed': 3.77}, 48)

    Parameters
    ----------
    formula, data, weights, env
        As for ``lm``, with data in memory. The weights are precisions.
    psi : {"huber", "bisquare"}, optional
        How a row's weight falls with its residual. Huber's, the default for ``"M"``, limits the pull of
        any row. The bisquare rejects far rows altogether, and is the only choice for ``"MM"``.
    method : {"M", "MM"}
        ``"M"`` starts from least squares, so outliers in the predictors can still draw it to themselves.
        ``"MM"`` starts from an S-estimate, which resists any half of the rows, and keeps its scale.
    seed : int
        For the random search of ``"MM"``. ``"M"`` has none, and refuses a seed.
    """
    one_of("method", method, ("M", "MM"))
    name = psi_name(one_of("psi", psi, (None, *PSI)), method)
    if method == "MM" and name != "bisquare":
        raise Error(f'method="MM" must reject far rows, and psi={psi!r} cannot. Leave psi= out.')
    chosen, start_seed = PSI[name], whole("seed", seed, 0)
    if method == "M":
        refuse_unused('with method="M"', 'Only method="MM" searches at random.', seed=start_seed != 0)
    source = InMemory.of(Call.of(rlm, formula, data, weights, env, psi=psi, method=method, seed=seed))
    plain = least_squares_start(source)
    q, y = orthonormal(plain)
    if saved := recalled("solution"):
        coefficients = _columns(plain) @ saved["estimates"]
        found = estimate.MEstimate(coefficients, y - q @ coefficients, saved["scale"])
    elif method == "M":
        found = estimate.m_estimate(q, y, chosen, plain.solution.effects[:, 0])
    else:
        found = _mm_estimate(q, y, start_seed)
    if not found.converged:
        problem = f"The weights did not settle in {estimate.MOST_STEPS:,} steps"
        warn(f'{problem}, so the fit is that of the last. method="MM" holds the scale, and fs.rq needs none.')
    if found.scale:
        robustness = chosen.weight(found.residuals / (chosen.cutoff * found.scale))
    else:
        robustness = (np.abs(found.residuals) <= math.sqrt(len(y)) * estimate.exact_level(y)).astype(float)
        warn(
            f"The fit passes through {int(robustness.sum())} of the {len(y)} rows, so the robust scale and "
            "the standard errors are 0, and any other row is rejected. For a response with many ties, use "
            "fs.lm or fs.glm."
        )
    smoother, rank = _last_smoother(plain, q, robustness, found.coefficients), q.shape[1]
    rejected = np.flatnonzero(robustness == 0)
    hat = np.square(smoother.rotated(plain.points[rejected])).sum(axis=1) * smoother.weights[rejected]
    if (hat > ALONE).any():
        warn(
            f"Rows {listing(source.index[rejected[hat > ALONE]])} are all rejected, and no other row decides "
            'their coefficient, so do not rely on it. Merge their level with another, or use psi="huber".'
        )
    errors = RobustErrors(chosen, found.scale, robustness)
    workings = workings_of(source, method_of(source.call), smoother, likelihood=errors, robustness=robustness)
    root = Deferred.of(_error_scale(found, chosen, robustness) * plain.root)
    totals = {"deviance": dot(found.residuals, found.residuals), "dispersion": found.scale**2}
    choices = {"solution": {"estimates": smoother.estimates, "scale": found.scale}}
    return RobustFit(solved_state(workings, root, rank, **totals, choices=choices))


def method_of(call: Call) -> Method:
    """What the shared code must know of this call of ``rlm``."""
    method, psi = call.options["method"], call.options["psi"]
    name = f"{method} estimation with the {psi_name(psi, method)} weight"
    return Method(name, linear=False, test=TermTest.WALD, equations=m_equations, lacks=LACKS)


def _mm_estimate(q: Matrix, y: Vector, seed: int) -> estimate.MEstimate:
    """The bisquare M-estimate from an S-estimate, at its scale (Yohai 1987)."""
    start = estimate.s_estimate(q, y, seed)
    found = estimate.m_estimate(q, y, PSI["bisquare"], start.coefficients, float(start.scale))
    return exchanged(q, y, found) if recalled("exchanges", True) else found


def _columns(plain: LeastSquares) -> Matrix:
    """The weighted model matrix is ``q`` times this."""
    return (plain.factor.x @ plain.root).T @ plain.factor.x


def _last_smoother(plain: LeastSquares, q: Matrix, robustness: Vector, coefficients: Vector) -> BasisSmoother:
    """The weighted least squares fit of the last step."""
    upper = np.linalg.cholesky(estimate.cross_product(q, robustness)).T
    columns = _columns(plain)
    factor = replace(plain.factor, triangle=triangle_of(upper @ np.column_stack([columns, coefficients])))
    weights = plain.weights * np.maximum(robustness, estimate.LEAST_WEIGHT)
    root, estimates = plain.root @ np.linalg.inv(upper), plain.root @ coefficients
    return BasisSmoother(plain.points, weights, plain.response, factor, root, None, estimates, plain)


def _error_scale(found: estimate.MEstimate, psi: Psi, robustness: Vector) -> float:
    """What stands for sigma in the covariance of least squares (Huber 1981, section 7.6)."""
    if not found.scale:
        return 0.0
    n, p = len(robustness), len(found.coefficients)
    slopes = psi.slope(found.residuals / (psi.cutoff * found.scale))
    scores = robustness * found.residuals
    correction = 1 + p / n * slopes.var(ddof=1) / slopes.mean() ** 2
    return math.sqrt(dot(scores, scores) / (n - p)) * correction / slopes.mean()
