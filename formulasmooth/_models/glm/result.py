"""The result of ``glm``."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack, cast

import numpy as np
import pandas as pd
from scipy.special import ndtri

from formulasmooth._base import CovarianceArgs, Error, Vector, are_whole, listing, one_of, proportion, warn
from formulasmooth._engine.submodels import likelihood_limits, profile_limits
from formulasmooth._families import NegativeBinomial, response_rows
from formulasmooth._families.names import family_named
from formulasmooth._models.glm.overdispersion import overdispersion_notes
from formulasmooth._models.joint import incidental_notes, limit_notes, part_blocks
from formulasmooth._models.joint.report import POISSON, constant_errors, criteria_block
from formulasmooth._models.joint.rows import JointLikelihood
from formulasmooth._report import Block, Text, counted, printed, together
from formulasmooth._report.numbers import DIGITS
from formulasmooth._results import GLANCE, BasisFit, Undefined, basis
from formulasmooth._results.coefficients import as_ratios
from formulasmooth._state import CovarianceChoice, Estimates, FittedRows, RegressionState, Workings
from formulasmooth._state.generalised import GlmLikelihood


def deviance_blocks(state: RegressionState, dropped: Sequence[str], iterations: int) -> list[Block]:
    """The dispersion, each deviance with its degrees of freedom, the AIC and the count of iterations."""
    values = _padded(together([state.statistics.null_deviance, state.deviance], DIGITS + 1))
    counts = _padded([str(state.n - state.design.has_constant), str(int(state.df_residual))])
    lines = [
        f"{name} deviance: {value}  on {df}  degrees of freedom"
        for name, value, df in zip(_padded(["Null", "Residual"]), values, counts, strict=True)
    ]
    dispersion, aic = together([state.dispersion], 7)[0], state.statistics.information(2)
    return [
        Text([f"(Dispersion parameter for {state.family.title} family taken to be {dispersion})"]),
        Text([*lines, *dropped, f"AIC: {'NA' if math.isnan(aic) else together([aic], DIGITS + 1)[0]}"]),
        Text([f"Number of Fisher Scoring iterations: {iterations}"]),
    ]


def theta_block(theta: float, error: float, log_likelihood: float) -> Block:
    """The estimate of theta with its standard error, to the places that ``MASS::summary.negbin`` shows."""
    places = max(2 - math.floor(math.log10(error)), 0) if math.isfinite(error) else 0
    values = [f"{theta:.{places}f}", f"{error:.{places}f}"] if math.isfinite(theta) else ["Inf", "NA"]
    names = _padded(["Theta", "Std. Err.", "2 x log-likelihood"])
    shown = [*values, f"{2 * log_likelihood:.{max(places, 3)}f}"]
    return Text([f"{name}:  {value}" for name, value in zip(names, shown, strict=True)])


def _padded(texts: Sequence[str]) -> list[str]:
    return [text.rjust(max(map(len, texts))) for text in texts]


class GlmFit(BasisFit):
    """A generalised linear model.

    Hat values and ``smoother_matrix`` belong to the weighted least squares problem at the maximum, which is
    on the link scale. Tests use z for the binomial, Poisson and negative binomial families, and t for the
    others. Clustered tests use t for every family, unless factors are absorbed.
    """

    _glance_names = (*GLANCE, "deviance", "null_deviance", "dispersion")
    steps = property(basis.steps)
    absorbed = basis.absorbed
    dfbetas = basis.dfbetas

    @property
    def _likelihood(self) -> GlmLikelihood:
        return cast(GlmLikelihood, self._state.workings.likelihood)

    @property
    def family(self) -> str:
        """The distribution's name."""
        return self._state.family.name

    @property
    def link(self) -> str:
        """The link function's name."""
        return self._state.family.link.name

    @property
    def theta(self) -> float:
        """The negative binomial's theta. It is infinite if the counts are not overdispersed."""
        return constant(self, "theta", "negative_binomial")

    @property
    def precision(self) -> float:
        """The beta family's precision: the variance is ``mu * (1 - mu) / (1 + precision)``."""
        return constant(self, "precision", "beta")

    @property
    def power(self) -> float:
        """The power of the mean in the Tweedie family's variance."""
        return constant(self, "power", "tweedie")

    @property
    def family_parameters(self) -> pd.Series:
        """Those of theta, precision, shape, sigma, df, phi and power that are one number in this fit."""
        return pd.Series(self._state.family.constants, name="estimate", dtype=float).rename_axis("parameter")

    @property
    def theta_std_error(self) -> float:
        """The standard error of theta, or NaN if theta was given or is infinite. R: ``fit$SE.theta``."""
        if math.isfinite(self.theta) and self._state.family.is_joint:
            return constant_errors(self._state).get("theta", math.nan)
        if math.isinf(self.theta) or not self._state.family.estimates_theta:
            return math.nan
        [curvature] = self._state.workings.summed(theta_curvature).tolist()
        return self.theta / math.sqrt(-curvature) if curvature < 0 else math.inf

    @property
    def iterations(self) -> int:
        """The steps of Fisher scoring until the deviance settled by R's rule. R: ``fit$iter``."""
        if self._state.family.is_joint:
            raise Undefined(f"{self._state.call} is not fitted by Fisher scoring, so it has no such count.")
        return self._likelihood.estimate.iterations

    @property
    def separated(self) -> bool:
        """Whether the likelihood has no maximum, so that some coefficients are infinite."""
        return self._state.predictor.separated

    @property
    def pearson_residuals(self) -> pd.Series:
        """The response less its mean, over its spread at dispersion 1. R: ``residuals(type="pearson")``."""
        return self._series("pearson_residuals", lambda rows: rows.pearson)

    @property
    def null_deviance(self) -> float:
        """The deviance with only the intercept, if there is one, and the offset. R: ``fit$null.deviance``."""
        return self._state.statistics.null_deviance

    @property
    def dispersion(self) -> float:
        """Pearson's statistic over ``df_residual``, or 1 if the family fixes it. R: ``summary``'s."""
        return self._state.dispersion

    @property
    def success(self) -> Any:
        """The value whose probability is modelled, or None if the response is not binary."""
        if not self._state.family.is_proportion:
            return None
        if levels := self._state.design.response_levels:
            return levels[1]
        y = self._state.source.witnesses.y
        return None if y.ndim == 2 or ((y > 0) & (y < 1)).any() else 1

    def confint(
        self,
        level: float = 0.95,
        *,
        method: Literal["profile", "wald"] | None = None,
        exponentiate: bool = False,
        **choice: Unpack[CovarianceArgs],
    ) -> pd.DataFrame:
        """Confidence limits for the coefficients: ``lower`` and ``upper``. R: ``confint``.

        By default they profile the likelihood as R does, which takes a few refits for each limit.
        ``method="wald"`` is the estimate plus or minus so many standard errors. It is the only method for a
        robust or clustered covariance. As in glmmTMB, it is the default for a fit with parts or further
        parameters, which also takes ``method="profile"``. The other arguments are those of ``tidy``.

        >>> fs.glm("am ~ wt", fs.datasets.load("mtcars")).confint().loc["wt"].round(2).tolist()
        [-7.7, -1.83]
        """
        is_robust = CovarianceChoice(**choice).is_given
        if one_of("method", method, (None, "profile", "wald")) == "profile" and is_robust:
            raise Error('A profile likelihood cannot use a robust covariance. Use method="wald".')
        if is_robust or method == "wald" or (self._state.family.is_joint and not method):
            return super().confint(level, exponentiate=exponentiate, **choice)
        rise = ndtri(0.5 + proportion("level", level) / 2) ** 2
        estimates, names = self._coefficients.estimates, self._coefficients.names
        columns, limits = np.flatnonzero(np.isfinite(estimates)), np.full((len(names), 2), np.nan)
        if self._state.family.is_joint:
            joint = cast(JointLikelihood, self._likelihood)
            reach = likelihood_limits(joint.whole(), joint.model.axes[columns], rise)
        else:
            rise *= self.dispersion
            reach = profile_limits(*self._likelihood.maximum(), columns, rise)
        limits[columns] = estimates[columns, None] + reach
        if rise > 0 and (lost := [names[j] for j in columns.tolist() if np.isnan(limits[j]).any()]):
            warn(
                f"The profile likelihood of {listing(lost)} meets the edge of the family's range, or never "
                'falls far enough, so a limit is NaN. method="wald" always gives limits.'
            )
        table = pd.DataFrame(limits, self._coefficients.index(), ["lower", "upper"])
        return printed(as_ratios(table, exponentiate))

    def _kept_options(self, changes: Mapping[str, Any]) -> Mapping[str, Any]:
        return options_for_update(super()._kept_options(changes), changes)

    def _blocks(self, chosen: Estimates) -> list[Block]:
        """R prints no residuals for a glm. What the estimates mean, and whether they exist, stands first."""
        state, dropped = self._state, self._dropped_lines()
        heading, absorbed = family_block(state, self.success), self._absorbed_blocks()
        if state.family.is_joint:
            return [heading, *part_blocks(state, chosen), *absorbed, criteria_block(state), Text(dropped)]
        foot = deviance_blocks(state, dropped, self.iterations)
        if state.family.estimates_theta:
            foot.append(theta_block(self.theta, self.theta_std_error, self.log_likelihood))
        return [heading, self._coefficient_table(chosen), *absorbed, *foot]

    def _notes(self) -> list[str]:
        state, family = self._state, self._state.family
        notes = super()._notes() + incidental_notes(state)
        if self.separated and not family.is_joint:
            notes.append(separation_note(state))
        notes += overdispersion_notes(state) + poisson_limit_notes(state) + limit_notes(state)
        binomial = family.is_proportion and family.has_likelihood
        if binomial and not are_whole(response_rows(family, state.source.witnesses)[3]):
            notes.append(
                "The weights are not whole numbers of trials. As in R, the AIC rounds them, so it means "
                'little. For sampling weights, use cov="HC0", or cluster= and strata=.'
            )
        return notes


def constant(fit: BasisFit, name: str, owner: str) -> float:
    """One of the family's parameters, which the family ``owner`` has."""
    if name in (family := fit._state.family).constants:
        return family.constants[name]
    if family.name == owner:
        raise Undefined(f'With dispersion=, each row has its own {name}. Use predict(type="dispersion").')
    raise Undefined(f'The {family.name} family has no {name}. Use family="{owner}".')


def theta_curvature(workings: Workings, rows: FittedRows) -> Vector:
    """These rows' part in the log-likelihood's second derivative in log(theta), if that is estimated."""
    family = cast(NegativeBinomial, workings.family)
    if not (family.estimates_theta and math.isfinite(family.theta)):
        return np.zeros(1)
    return family.density_sums(rows.observed, rows.linear_predictor, rows.weights, family.theta)[2:]


def options_for_update(options: Mapping[str, Any], changes: Mapping[str, Any]) -> Mapping[str, Any]:
    """The options that an update keeps. Those about a parameter go when the family that has it does."""
    if "family" not in changes or changes["family"] == options["family"]:
        return options
    lost = ["theta", "power"]
    if options.get("dispersion") and not family_named(changes["family"], None).parameters:
        lost.append("dispersion")
    return {name: None if name in lost else value for name, value in options.items()}


def family_block(state: RegressionState, success: Any) -> Block:
    """The family and link, what counts as a success, and whether there is separation."""
    lines = [f"Family: {state.family.description}, link: {state.family.link.name}"]
    response, failure = state.design.response, (state.design.response_levels or (0,))[0]
    if success is not None:
        lines.append(f"Success: {response} = {success} (failure: {failure})")
    elif state.family.is_proportion:
        counted_as = "proportion" if state.source.witnesses.y.ndim == 1 else "first column of"
        lines.append(f"Success: the {counted_as} {response}")
    if state.predictor.separated and not state.family.is_joint:
        lines.append("SEPARATION: the coefficients shown as Inf or -Inf have no estimate. See the note.")
    return Text(lines)


def poisson_limit_notes(state: RegressionState) -> list[str]:
    """A note, if the estimate of theta is infinite."""
    if not (isinstance(state.family, NegativeBinomial) and math.isinf(state.family.theta)):
        return []
    return [f'{POISSON} Use family="poisson", or "quasipoisson" if they vary less.']


def separation_note(state: RegressionState, tool: str = "fs.drop1") -> str:
    """Which rows are separated, which coefficients that leaves without an estimate, and the remedy."""
    finite = cast(GlmLikelihood, state.workings.likelihood).estimate.finite
    assert finite is not None
    own = state.linear.coefficients
    infinite = np.array(own.names, dtype=object)[np.isinf(own.estimates)]
    kind = "Quasi-complete" if finite.any() else "Complete"
    fitted = "probabilities go to 0 or 1" if state.family.is_proportion else "means go to 0"
    rest = " The other estimates come from the remaining rows." if finite.any() else ""
    return (
        f"{kind} separation: the fitted {fitted} in {counted(int((~finite).sum()), 'row')} "
        f"({listing(state.frame.rows.index[~finite])}), so there is no finite estimate for "
        f"{listing(infinite)}.{rest} Drop or coarsen the term that separates, or test it by deviance "
        f"with {tool}."
    )
