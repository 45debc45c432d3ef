"""What follows from an additive model's penalties: its degrees of freedom, and the tests of its smooths."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import rq
from scipy.special import chdtrc, fdtrc

from formulasmooth._base import Mask, Matrix, Vector, cached
from formulasmooth._formula import Design
from formulasmooth._models.gam.criterion import Point
from formulasmooth._numerics import triangle_of
from formulasmooth._state import RandomColumns
from formulasmooth._terms import PenalisedTerm
from formulasmooth._terms.penalties import Penalties

PRIOR_PRECISION = 0.1  # of a log penalty, as in mgcv; it bounds the variance where REML is flat
LEAST_CURVATURE = 1e-10  # below this, the curvature of REML is rounding error
LEAST_WEIGHT = 3e-13  # as in mgcv, so is a chi-square with a smaller share of the largest weight

# For the test that a smooth is zero.
USABLE = 1e-7  # a direction whose standard error is a smaller share of the largest is rounding error
MOST_ANGLE = math.pi / 8  # of the path of integration from the vertical, which damps its oscillation
# With so many steps in the logarithm of the path's length, the trapezoid rule has ten digits.
STEPS_PER_ANGLE = 4
LOG_LENGTHS = 22  # the path beyond e**22, and before e**-22, adds nothing to those digits
SADDLE_GRID = 1 / (1 + np.exp(np.arange(-14, 30, 0.2)))  # shares of the distance to the first pole


class SmoothTest(NamedTuple):
    rank: float
    chisq: float
    p_value: float


@dataclass(frozen=True, eq=False)
class Inference:
    """A fit at the optimum of its criterion. F maps unpenalised coefficients to penalised ones."""

    terms: Sequence[PenalisedTerm]
    penalties: Penalties
    select: bool
    method: str  # "gcv", "ubre", "reml" or "ml"
    optimum: Point
    x: Matrix  # a root of the information of the model matrix's columns
    root: Matrix  # of the covariance along the axes, at dispersion 1
    coefficients: Vector  # along the axes

    def statistics(self, scale: float = 1.0) -> dict[str, Any]:
        """Those of the fit. mgcv gives the penalties relative to a ``scale``."""
        sizes = zip(self.penalties.each, (scale * self.sizes).tolist(), strict=True)
        return {
            "spent_df": lambda own: self.spent_df(own.dispersion),
            "comparison_df": lambda own: float(self.edf.sum() + self.excess.sum()) + own["spent_df"],
            "parameters": lambda own: own.edf + own.family.extra_parameters + own["spent_df"],
            "smooth_tests": lambda own: self.smooth_tests(own.sigma, own.dispersion_df),
            "term_centres": 0.0,  # as in mgcv
            "criterion": self.method,
            "penalties": {one.name: size if math.isnan(one.given) else one.given for one, size in sizes},
        }

    @property
    def sizes(self) -> Vector:
        """That of each penalty."""
        return np.exp(self.optimum.logs[: len(self.penalties.each)])

    @cached
    def penalty(self) -> Vector:
        """That on each axis."""
        return self.penalties.members @ self.sizes

    @cached
    def _on_axes(self) -> Matrix:
        return self.x @ self.penalties.axes

    def _by_term(self, of_axes: Vector) -> Vector:
        """The total for each smooth, and last that for all the other terms."""
        count = len(self.terms) + 1
        return np.bincount(self.penalties.owners % count, of_axes, count).astype(float)

    @cached
    def edf(self) -> Vector:
        """The trace of F, by term."""
        return self._by_term(1 - self.penalty * np.square(self.root).sum(axis=1))

    @cached
    def excess(self) -> Vector:
        """The trace of ``F - F F``, by term."""
        shrinkage = np.sqrt(self.penalty)[:, None] * self.root
        lost = shrinkage @ shrinkage.T
        return self._by_term(lost.diagonal() - np.square(lost).sum(axis=0))

    def spent_df(self, dispersion: float) -> float:
        """The edf that the uncertainty of the log penalties adds, if REML or ML chose them. R: ``edf2``.

        This is ``tr((V' + V'') X'WX) / dispersion``, with the two corrections to the covariance from Wood,
        Pya and Säfken (2016), "Smoothing parameter and model selection for general smooth models". As in
        mgcv, it takes the edf no higher than the trace of ``2 F - F F``.
        """
        if self.method not in ("reml", "ml") or not dispersion > 0:
            return 0.0
        hessian, jacobian, diagonals = self._sensitivity()
        precisions, directions = np.linalg.eigh(hessian / 2)
        curved = precisions > LEAST_CURVATURE
        total = self._squares(jacobian @ directions[:, curved] / np.sqrt(precisions[curved])) / dispersion

        # V'' depends on the root of the covariance, which is triangular in the model matrix's own columns.
        columns = self.penalties.axes @ self.root
        root = self.root @ rq(columns[columns.any(axis=1)], mode="economic")[1].T
        for diagonal, precision in zip((diagonals @ directions).T, precisions * curved, strict=True):
            total += self._root_change(root, diagonal) / (precision + PRIOR_PRECISION)
        return min(total, float(self.excess.sum()))

    def _sensitivity(self) -> tuple[Matrix, Matrix, Matrix]:
        """In the estimated logarithms: the Hessian, and the slopes of the coefficients and of the penalty."""
        constants = len(self.optimum.logs) - len(self.sizes)  # log(theta) may follow the log penalties
        estimated = np.pad(self.penalties.chosen, (0, constants), constant_values=True)
        diagonals = np.pad(self.penalties.members * self.sizes, ((0, 0), (0, constants)))
        hessian = self.optimum.criterion.hessian[np.ix_(estimated, estimated)]
        return hessian, self.optimum.jacobian[:, estimated], diagonals[:, estimated]

    def _squares(self, moves: Matrix) -> float:
        """The weighted sum of squares of the changes in the fit that these columns of coefficients make."""
        return float(np.square(self._on_axes @ moves).sum())

    def _root_change(self, root: Matrix, diagonal: Vector) -> float:
        """That sum for the derivative of the root, as the penalty changes at these rates."""
        return self._squares(root_slope(root, diagonal))

    def smooth_tests(self, sigma: float, df: float) -> pd.DataFrame:
        """``AdditiveFit.smooth_tests``, with sigma estimated on ``df``."""
        tests = [self._test(number, sigma, df) for number in range(len(self.terms))]
        rank, chisq, p_value = np.reshape(tests, (-1, 3)).T
        columns = {"edf": self.edf[:-1], "ref_df": rank}
        columns |= {"chisq": chisq} if math.isinf(df) else {"f": chisq / np.where(rank > 0, rank, np.nan)}
        names = pd.Index([term.name for term in self.terms], name="term")
        return pd.DataFrame(columns | {"p_value": p_value}, names)

    def _test(self, number: int, sigma: float, df: float) -> SmoothTest:
        term, own = self.terms[number], self.penalties.owners == number
        if term.roots and (self.select or not term.null_dim) and not self.penalties.free[own].any():
            return self._random_effect_test(own, sigma, df)
        triangle = triangle_of(np.array(self.x[:, term.columns], order="F"))
        spread, rank = triangle @ self.penalties.axes[term.columns], (self.edf + self.excess)[number]
        return smooth_test(spread @ self.coefficients, sigma * spread @ self.root, rank, df, triangle[:, 0])

    @cached
    def _random(self) -> Mask:
        """Which axes are random effects."""
        random = [number for number, term in enumerate(self.terms) if term.smooth.bases == ("re",)]
        return np.isin(self.penalties.owners, random) & (self.penalty > 0)

    def _test_roots(self) -> tuple[Matrix, Matrix]:
        """Those of ``X' V X`` and ``X' inv(V) X``, where V is the covariance of any eliminated groups."""
        return self._on_axes, self._on_axes

    def _random_effect_test(self, own: Mask, sigma: float, df: float) -> SmoothTest:
        """The test of Wood (2013), "A simple test for random effects in regression models", on these axes.

        The other random effects vary from sample to sample. As in mgcv, the covariance that they give the
        response both enters the null distribution and weights the rows in the statistic.
        """
        if not (sigma > 0 and own.any()):
            return SmoothTest(int(own.sum()), math.nan, math.nan)
        x, penalty, others = self._on_axes, self.penalty, self._random & ~own
        weighted, whitened = self._test_roots()
        roots, nuisance = np.diag(np.sqrt(penalty)), np.flatnonzero(~own & ~others)
        effects = (x[:, others] / np.sqrt(penalty[others])).T @ x
        order = np.r_[nuisance, np.flatnonzero(own)]
        precision_root = triangle_of(np.vstack([weighted, effects, roots])[:, order])
        whiten = precision_root[len(nuisance) :, len(nuisance) :]
        statistic = float(np.sum((whiten @ self.coefficients[own] / sigma) ** 2))
        spread = np.vstack([whitened, roots[others]]) @ self.root
        weights = np.linalg.svd(whiten @ self.root[own] @ spread.T, compute_uv=False) ** 2
        # If other terms span this one's columns, each weight is rounding error beside what it would be alone.
        alone = min(1, np.sum(x[:, own] ** 2 / penalty[own]))
        weights = weights[weights > LEAST_WEIGHT * max(weights[0], alone)]
        return SmoothTest(len(weights), statistic, tail(statistic, weights, df) if len(weights) else math.nan)


def root_slope(root: Matrix, diagonal: Vector) -> Matrix:
    """Minus the derivative of an inverse Cholesky factor, as the matrix's diagonal changes at these rates."""
    change = root.T @ (diagonal[:, None] * root)
    return root @ (np.triu(change) - np.diag(change.diagonal()) / 2)


def random_columns(design: Design, inference: Inference) -> RandomColumns | None:
    """The variances of the coefficients of any random smooths that have dense columns."""
    variances = np.zeros(len(inference.penalties.axes))
    for penalty, size in zip(inference.penalties.each, inference.sizes, strict=True):
        if inference.terms[penalty.term].smooth in design.random_smooths:
            variances[penalty.columns] = 1 / (size * penalty.diagonal)
    return RandomColumns(variances) if variances.any() else None


def smooth_test(values: Vector, root: Matrix, rank: float, df: float, compass: Vector) -> SmoothTest:
    """Test a curve whose ``values`` have covariance ``root @ root.T``, with sigma estimated on ``df``.

    It is a Wald statistic whose covariance is inverted at a fractional rank. The last whole direction is
    blended with the next, in a way that depends on their signs. The statistic takes both to point along
    ``compass``; the p-value averages over the two choices. See Wood (2013), "On p-values for smooth
    components of an extended generalized additive model". R: ``mgcv::summary.gam``.
    """
    if not (np.isfinite(root).all() and root.any()):
        return SmoothTest(rank, math.nan, math.nan)
    directions, lengths, _ = np.linalg.svd(root, full_matrices=False)
    usable = int(np.sum(lengths > USABLE * lengths[0]))
    rank = min(max(rank, 1), usable)
    z = (np.copysign(1, compass @ directions) * (values @ directions))[:usable] / lengths[:usable]
    whole, part = int(rank), rank % 1
    total = float(z[:whole] @ z[:whole])
    if part == 0:
        p_value = chdtrc(rank, total) if math.isinf(df) else fdtrc(rank, df, total / rank)
        return SmoothTest(rank, total, float(p_value))
    total += part * z[whole] ** 2
    blend, gap = math.sqrt(2 * part * (1 - part)) * z[whole - 1] * z[whole], math.sqrt(1 - part**2)
    weights = np.r_[np.ones(whole - 1), (1 + part + gap) / 2, (1 + part - gap) / 2]
    p_value = np.mean([tail(total + sign * blend, weights, df) for sign in (1, -1)])
    return SmoothTest(rank, total + blend, float(p_value))


def tail(statistic: float, weights: Vector, df: float = math.inf) -> float:
    """The chance that a weighted sum of squared normals, over a variance estimated on ``df``, exceeds this.

    The moment generating function is inverted along a path through its saddlepoint, on which little cancels,
    so the chance keeps its relative accuracy however small it is. As in mgcv, ``df`` is rounded.
    If the statistic is zero, the weights may have either sign.
    """
    if not statistic > 0 and weights.min() >= 0:
        return 1.0
    if weights.max() <= 0:
        return 0.0
    statistic = statistic / weights.max()
    weights, counts = np.unique(weights / weights.max(), return_counts=True)
    df = df if math.isinf(df) else max(1, round(df))

    def log_integrand(t: Vector) -> Vector:
        cost = t * statistic if math.isinf(df) else df / 2 * np.log1p(2 * t * statistic / df)
        return -np.log(1 - 2 * np.outer(t, weights)) @ counts / 2 - cost - np.log(t)

    saddle = SADDLE_GRID[log_integrand(SADDLE_GRID / 2).argmin()] / 2
    angle = min(MOST_ANGLE, 2 / math.sqrt(counts @ (weights > 0)))  # so the integrand grows by at most e
    step = angle / STEPS_PER_ANGLE
    longest = LOG_LENGTHS if statistic else 2 * LOG_LENGTHS  # at zero, the integrand falls more slowly
    steps = 1j * min(saddle, 0.5 - saddle) * np.exp(np.arange(-LOG_LENGTHS, longest, step) - 1j * angle)
    return min(float(np.imag(np.exp(log_integrand(saddle + steps)) @ steps)) * step / math.pi, 1.0)
