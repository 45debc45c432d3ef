"""The state of an additive model."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Matrix, Vector
from formulasmooth._base.cached import cached
from formulasmooth._base.threads import serial_blas
from formulasmooth._formula import DesignRows
from formulasmooth._likelihood.families import Tweedie
from formulasmooth._likelihood.saturated import saturated
from formulasmooth._models.gam.basis import AdditiveBasis, PenalisedTerm
from formulasmooth._models.gam.comparison_df import Uncertainty, spent_on_penalties
from formulasmooth._models.gam.slopes import SlopePoints, basis_rates, slope_variable
from formulasmooth._models.gam.smooth_tests import SmoothTest, random_effect_test, smooth_test
from formulasmooth._models.gam.smoother import Additive
from formulasmooth._numerics.qr import triangle_of
from formulasmooth._state.regression import RegressionState, SlopeRule


@dataclass(frozen=True, eq=False, kw_only=True)
class AdditiveState(RegressionState):
    """A regression whose penalties a criterion chose, with the value of that criterion."""

    smoother: Additive
    basis: AdditiveBasis
    criterion: str  # "gcv", "ubre", "reml" or "ml"
    score: float
    converged: bool  # whether the search reached a minimum of the criterion
    uncertainty: Uncertainty | None  # GCV and UBRE give none
    criterion_dispersion: float  # the one that REML or ML estimated, or NaN

    @cached
    def spent_df(self) -> float:
        """The degrees of freedom that choosing the penalties adds to the edf."""
        return (
            spent_on_penalties(self.smoother, self.uncertainty, self.dispersion) if self.uncertainty else 0.0
        )

    @property
    def comparison_df(self) -> float:
        """The trace of ``2 F - F F``, where that of F is the edf, and what choosing the penalties adds."""
        return float(self.smoother.axis_rank.sum()) + self.spent_df

    def choices(self) -> dict[str, Any]:
        """The logarithm of each penalty, then that of any estimated theta, and the coefficients there."""
        theta = [cast(Any, self.family).theta] if self.family.estimates_theta else []
        logs = np.log([*self.smoother.sizes, *theta])
        return {"log_penalties": logs, "coefficients": self.smoother.coefficients(self.y)}

    def information(self, cost: float) -> float:
        return super().information(cost) + cost * self.spent_df

    @cached
    def log_likelihood(self) -> float:
        """As in mgcv, it is at the fit's estimate of the dispersion, unless the variance is constant."""
        if self.family.known_dispersion or self.family.has_constant_variance:
            return self.likelihood.log_likelihood(self.source, self.deviance)
        dispersion = self.dispersion if math.isnan(self.criterion_dispersion) else self.criterion_dispersion
        if isinstance(self.family, Tweedie) and dispersion > 0:
            family, log = self.family, math.log(dispersion)
            perfect = self.reduce(
                lambda rows: saturated(family, rows.observed, rows.weights, rows.weights)(log)[0], sum
            )
            return float(perfect) - self.deviance / (2 * dispersion)
        return self.likelihood.log_likelihood(self.source, dispersion * self.total_weight)

    def slope_rule(self, derivative: int | str, of_mean: bool) -> SlopeRule:
        name = slope_variable(self.design, derivative)
        link = self.family.link if of_mean and not self.family.link.additive else None
        points = partial(SlopePoints, self.basis, self.smoother, name, link)
        return SlopeRule(self.smoother, points, SlopePoints.values)

    def basis_rates(self, rows: DesignRows, rates: Mapping[str, Any]) -> Callable[[Any], Matrix]:
        return basis_rates(self.basis.points(rows), rates)

    @serial_blas()
    def smooth_tests(self) -> pd.DataFrame:
        terms, smoother, known = self.basis.terms, self.smoother, self.family.known_dispersion
        x, ranks = smoother.factor.about(0).x, smoother.by_term(smoother.axis_rank, len(terms))
        tests = [self._test(number, term, x, ranks[number]) for number, term in enumerate(terms)]
        rank, chisq, p_value = np.reshape(tests, (-1, 3)).T
        columns = {"edf": smoother.by_term(smoother.axis_edf, len(terms)), "ref_df": rank}
        columns |= {"chisq": chisq} if known else {"f": chisq / np.where(rank > 0, rank, np.nan)}
        return pd.DataFrame(
            columns | {"p_value": p_value}, pd.Index([term.name for term in terms], name="term")
        )

    def _test(self, number: int, term: PenalisedTerm, x: Matrix, rank: float) -> SmoothTest:
        smoother, penalties, df = self.smoother, self.smoother.penalties, self.dispersion_df
        own = penalties.owners == number
        if not term.roots or (term.null_dim and not self.call.options["select"]) or penalties.free[own].any():
            values, root = (
                smoother.coefficients(self.y)[term.columns],
                self.sigma * smoother.root[term.columns],
            )
            triangle = triangle_of(np.array(x[:, term.columns], order="F"))
            return smooth_test(triangle @ values, triangle @ root, rank, df, triangle[:, 0])
        random = [i for i, other in enumerate(self.basis.terms) if other.smooth.bases == ("re",)]
        penalty: Vector = penalties.members @ smoother.sizes
        others = np.isin(penalties.owners, random) & ~own & (penalty > 0)
        return random_effect_test(smoother, penalty, own, others, self.sigma, df)
