"""The result of ``lmer`` and ``glmer``."""

import copy
from collections.abc import Mapping
from typing import Any

import pandas as pd

from formulasmooth._base import one_of
from formulasmooth._models.glm.result import GlmFit, options_for_update, poisson_limit_notes
from formulasmooth._models.joint import limit_notes, part_blocks
from formulasmooth._models.mixed import effects, report
from formulasmooth._models.mixed.errors import correlation_blocks, edge_notes
from formulasmooth._report import Block, Text, printed
from formulasmooth._results import GLANCE, BasisFit, basis
from formulasmooth._state import Estimates, normalised, require_seen, require_series, smoother_matrix
from formulasmooth._state.mixed import require_absorbed_levels


class MixedFit(BasisFit):
    """A linear or generalised linear mixed model.

    ``coef``, ``tidy``, ``confint`` and ``vcov`` are those of the fixed effects. ``fitted``, ``hatvalues`` and
    ``edf`` include the random effects, and take the variances as known. ``aic``, ``bic`` and ``df_residual``
    count the fixed effects and the variance parameters, as lme4 does.

    The intervals of ``predict`` allow for the error in the fixed and the random effects together, and
    ``lmer`` takes t on Satterthwaite's df for each row. A sandwich covariance is of the fixed effects alone.
    """

    _glance_names = (*GLANCE, "log_likelihood")
    family, link, theta = GlmFit.family, GlmFit.link, GlmFit.theta
    precision, power, family_parameters = GlmFit.precision, GlmFit.power, GlmFit.family_parameters
    pearson_residuals = GlmFit.pearson_residuals
    steps = property(basis.steps)

    @property
    def quadrature(self) -> int:
        """The points along each effect. 1 is Laplace's approximation, exact for ``lmer``. R: ``nAGQ``."""
        return self._state.statistics.choices["quadrature"]

    @property
    def log_likelihood(self) -> float:
        """The log-likelihood: restricted for a fit by REML, and approximated for ``glmer``. R: ``logLik``."""
        return self._state.statistics.log_likelihood

    @property
    def deviance(self) -> float:
        """Minus twice ``log_likelihood`` or, for ``glmer``, the deviance at the modes. R: ``deviance``."""
        return -2 * self.log_likelihood if self._state.method.additive_errors else self._state.deviance

    @property
    def is_singular(self) -> bool:
        """Whether a variance is zero, or some random effects are perfectly correlated. R: ``isSingular``."""
        return effects.is_singular(self._state)

    @property
    def correlation(self) -> float | pd.DataFrame:
        """The estimate of ``correlation=``: a number or, if it is unstructured, a frame of the visits."""
        require_series(self._state)
        return copy.copy(self._state.statistics["error_correlation"])

    @property
    def normalised_residuals(self) -> pd.Series:
        """Residuals with their correlation taken out, and a variance near 1. R: ``type="normalized"``."""
        require_series(self._state)
        return self._series("normalised_residuals", lambda rows: normalised(rows) / self._state.sigma)

    def variance_components(self) -> pd.DataFrame:
        """The variances and covariances of the random effects. R: ``as.data.frame(VarCorr(fit))``.

        The columns are ``group``, ``var1``, ``var2``, ``vcov``, and ``sdcor``, which is a standard deviation
        or, where ``var2`` is given, a correlation. A ``gam`` has a row for each ``bs="re"`` smooth. With
        normal errors, the last row is the residual's.

        >>> fit = fs.lmer("weight ~ Time + (1 | Chick)", fs.datasets.load("chickweight"))
        >>> fit.variance_components().set_index("group")["sdcor"].round(2).to_dict()
        {'Chick': 26.79, 'Residual': 28.27}
        """
        return printed(effects.variance_components(self._state))

    def random_effects(self, se: bool = False) -> dict[str, pd.DataFrame]:
        """For each grouping factor, a frame of the effects with a row per level. R: ``ranef``.

        ``se=True`` adds each effect's conditional standard deviation, in a column such as
        ``"(Intercept) se"``. For a ``bs="re"`` smooth, it is the coefficient's standard error.

        >>> fit = fs.lmer("weight ~ Time + (Time | Chick)", fs.datasets.load("chickweight"))
        >>> fit.random_effects(se=True)["Chick"].columns.tolist()
        ['(Intercept)', 'Time', '(Intercept) se', 'Time se']
        """
        return effects.effect_tables(self._state, one_of("se", se, (False, True)))

    def smoother_matrix(self, at: Any = None) -> pd.DataFrame:
        """Rows of S, with any groups' effects: the weight that each fitted value gives to each response."""
        require_seen(self._state, rows := self._state.rows_at(at))
        require_absorbed_levels(rows)
        return smoother_matrix(self._state, at)

    def _kept_options(self, changes: Mapping[str, Any]) -> Mapping[str, Any]:
        return options_for_update(super()._kept_options(changes), changes)

    def _heading(self, chosen: Estimates) -> list[Block]:
        state = self._state
        if state.method.additive_errors:
            return report.linear_heading(state, "Linear mixed model", chosen)
        method = "Laplace Approximation"
        if self.quadrature > 1:
            method = f"Adaptive Gauss-Hermite Quadrature, {self.quadrature} points"
        lines = [
            f"Generalized linear mixed model fit by maximum likelihood ({method})",
            f"Family: {state.family.title}, link: {state.family.link.name}",
        ]
        if (levels := state.design.response_levels) and state.family.is_proportion:
            lines.append(f"Success: {state.design.response} = {levels[1]} (failure: {levels[0]})")
        return [Text(lines), report.criterion_block(state)]

    def _blocks(self, chosen: Estimates) -> list[Block]:
        state, random = self._state, report.random_block(self._state, self._dropped_lines())
        if state.family.is_joint:
            return [*self._heading(chosen), random, *part_blocks(state, chosen)]
        table = self._coefficient_table(chosen, "Fixed effects:")
        errors = [report.scaled_residuals(state), random, *correlation_blocks(state)]
        correlations = report.fixed_correlation_blocks(list(self._coefficients.names), chosen.root)
        return [*self._heading(chosen), *errors, table, *correlations]

    def _notes(self) -> list[str]:
        state = self._state
        own = report.quadrature_notes(state) + report.component_notes(state) + report.dispersion_notes(state)
        return [*super()._notes(), *own, *edge_notes(state), *poisson_limit_notes(state), *limit_notes(state)]
