"""What ``anova``, ``drop1`` and ``step`` share: a fit's submodels, and the test of a change in deviance."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc

from formulasmooth._base import Error, NullDistribution, Positions, Vector, is_number, one_of, warn
from formulasmooth._families import Family
from formulasmooth._formula import Term
from formulasmooth._report import number
from formulasmooth._smoothing import Submodel
from formulasmooth._state import Feature, FitState, RegressionState, coefficients_of
from formulasmooth._tools.checks import require_fits

NO_GAIN = 1e-6  # a smaller likelihood-ratio statistic is zero, but for the searches' tolerances
# A family, another that has it as a limit, and the parameter that then goes to infinity.
LIMITS = {("poisson", "negative_binomial"): "theta", ("gaussian", "student_t"): "df"}
P_TITLES = {"F": "Pr(>F)", "Chisq": "Pr(>Chi)"}
ROUGH = (
    "there the terms of the new part have no meaning, so the p-value is only a guide. Put the "
    'fit with "~ 1" for that part between the two.'
)
NO_MODEL = Submodel(math.nan, math.nan)  # what comes before the first of successive models
States = Sequence[FitState]
T = TypeVar("T", bound=Any)  # a ``Term`` or an ``Effect``, each of which has its variables


def require_terms(function: str, fit: Any) -> FitState:
    """The state of a fit whose terms can be tested one at a time."""
    [state] = require_fits(function, [fit])
    state.require(Feature.ANALYSIS_OF_VARIANCE, Feature.TERM_TESTS)
    if state.method.test is None:
        raise Error(
            f"{state.call} is one smooth function of all its variables, so it has no separate terms for "
            f"{function} to test. Test two fits with fs.anova(smaller, larger), rank them with "
            "fs.compare, or use fs.gam."
        )
    return state


def require_least_squares(function: str, fit: Any, reason: str) -> RegressionState:
    """The state of a fit by plain least squares. ``reason`` says what rests on that, and a remedy."""
    [state] = require_fits(function, [fit])
    if not (state.method.unpenalised and state.method.additive_errors):
        raise Error(
            f"{function} needs least squares with no penalty, as in fs.lm without instruments, not "
            f"{state.call}. {reason}"
        )
    return cast(RegressionState, state)


def observations(state: FitState) -> float:
    """What a model's rank is taken from to give its residual degrees of freedom."""
    return state.edf + state.statistics.df_residual if state.predictor.labels else state.n


def model_text(state: FitState) -> str:
    """The formula or, if that is not the whole model, the call."""
    has_more = state.family.is_joint or state.design.parts or state.method.correlated
    return str(state.call) if has_more else state.call.formula


def freedom(state: FitState) -> int:
    """The parameters of the family that are estimated, where a part with a formula counts as one."""
    if not isinstance(family := state.family, Family):
        return 0
    return len(family.parameters) - len(family.given) + ("zero" in state.design.parts)


def by_term(columns: dict[str, Any], names: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame(columns, index=pd.Index(names, name="term"))


def warn_if_perfect(state: FitState) -> None:
    """Warn if the residuals of a least squares fit are only rounding error."""
    method, own = state.method, state.statistics
    if method.unpenalised and method.additive_errors and own.df_residual and own.is_perfect:
        warn("The fit is perfect to within rounding, so comparisons of its terms mean little.")


def columns_of(terms: Iterable[Term], intercept: bool = False) -> Positions:
    """The positions of these terms' columns in the model matrix."""
    found = [j for term in terms for j in range(term.columns.start, term.columns.stop)]
    return np.array([0] * intercept + sorted(found), dtype=np.intp)


def containing(term: T, terms: Iterable[T]) -> list[T]:
    """The interactions that a term is a margin of."""
    return [other for other in terms if term.variables < other.variables]


def outermost(terms: Sequence[T]) -> list[T]:
    """The terms that no interaction contains. R: ``drop.scope``."""
    interactions = [term for term in terms if len(term.variables) > 1]
    return [term for term in terms if not containing(term, interactions)]


def changes(smaller: Sequence[Submodel], larger: Sequence[Submodel]) -> tuple[Vector, Vector]:
    """The df and the deviance between pairs of nested models. With no df, the deviance is zero."""
    with np.errstate(invalid="ignore"):  # an empty model can have an infinite deviance
        df, saved = (np.reshape(larger, (-1, 2)) - np.reshape(smaller, (-1, 2))).T * [[1], [-1]]
        return df + 0.0, np.where(df * saved <= 0, 0.0, saved)


def cost(criterion: str | float, state: FitState) -> float:
    """What an information criterion charges for a coefficient."""
    if is_number(criterion) and float(criterion) >= 0:
        return float(criterion)
    n = state.statistics.total_weight if state.predictor.labels else state.statistics.observations
    return math.log(n) if one_of("criterion", criterion, ("aic", "bic")) == "bic" else 2.0


def chosen_test(state: FitState, test: NullDistribution | None) -> NullDistribution:
    """F if the dispersion is estimated, and chi-square if it is known, unless the user chose."""
    default: NullDistribution = "Chisq" if state.family.known_dispersion else "F"
    return one_of("test", test, (None, "F", "Chisq")) or default


def only_test(test: NullDistribution | None, only: NullDistribution, reason: str) -> None:
    """Refuse the other test, where there is only one."""
    if one_of("test", test, (None, "F", "Chisq")) not in (None, only):
        raise Error(f"{reason}, so the only test is {only!r}. Leave out test=.")


def dispersion(state: FitState, test: NullDistribution) -> tuple[float, float]:
    """The dispersion and its degrees of freedom. An F test uses Pearson's estimate even for counts."""
    statistics = state.statistics
    if test == "F" and state.predictor.labels:
        remedy = 'Use test="Chisq".'
        raise Error(f"An F test needs an estimate of dispersion, and single classes give none. {remedy}")
    if state.family.is_joint:
        only_test(test, "Chisq", f"The likelihood of {state.call} holds its dispersion")
        return 1.0, statistics.df_residual
    if test == "F" and state.family.known_dispersion:
        return statistics.estimated_dispersion or math.nan, statistics.df_residual
    return statistics.scale**2, statistics.df_residual


def dispersion_notes(state: FitState, test: NullDistribution) -> list[str]:
    """What the tests take the dispersion and theta to be, where a reader might assume otherwise."""
    notes = []
    if state.family.estimates_theta:
        notes.append("Theta is held at this model's estimate. fs.anova(smaller, larger) refits it in each.")
    if test == "F" and state.family.known_dispersion:
        estimate = number(dispersion(state, test)[0], 5)
        notes.append(f"The F tests use Pearson's estimate of the dispersion, {estimate}.")
    return notes


def separation_notes(*states: FitState) -> list[str]:
    if any(state.predictor.separated for state in states):
        return ["Under separation no finite coefficients reach the deviance, and the tests are rough."]
    return []


def aliasing_notes(state: FitState) -> list[str]:
    """A note for tests from the covariance, which does not show that one column can stand for another."""
    if np.isnan(coefficients_of(state).estimates).any():
        return ["The coefficients are those of the model without its aliased columns."]
    return []


def _edges(a: FitState, b: FitState) -> list[str]:
    """What one of two nested models has at the edge of its range, and the other estimates."""
    (low, high), mixed = sorted((a, b), key=freedom), [getattr(s.family, "is_mixture", False) for s in (a, b)]
    name = LIMITS.get((low.family.name, high.family.name))
    out = [f"The {low.family.name.title()} model is at the edge of {name}'s range"] if name else []
    return out + ["A model without extra zeros is at the edge of their range"] * (mixed[0] != mixed[1])


def allowing_for_boundary(states: States, df: Vector, chisq: Vector, p: Vector) -> tuple[Vector, list[str]]:
    """The p-values of successive models, corrected where one is a limit of the other's family, and notes.

    Under the Poisson model the estimate of theta is infinite in half of all samples, so the statistic is an
    equal mixture of chi-squares on ``df - 1`` and ``df`` degrees of freedom (Self and Liang 1987). So it is
    for a t's df, or a chance of extra zeros. With two such parameters that mixture is conservative.
    """
    at_boundary, notes = [False], []
    for a, b in pairwise(states):
        edges, parts = _edges(a, b), a.design.parts | b.design.parts
        # At the edge, the terms of a part that only one of them has are without meaning.
        new = (parts[name] for name in a.design.parts.keys() ^ b.design.parts.keys())
        is_rough = any(part.terms or part.smooths for part in new)
        at_boundary.append(bool(edges) and not is_rough)
        notes += [f"{edge}, and {ROUGH if is_rough else 'the p-value allows for that.'}" for edge in edges]
    df, chisq = np.abs(df), np.abs(chisq)
    fewer = np.where(df > 1, chdtrc(np.maximum(df - 1, 0), chisq), chisq <= NO_GAIN)
    return np.where(at_boundary, (fewer + p) / 2, p), list(dict.fromkeys(notes))


def tested(
    df: Vector, deviance: Vector, scale: Vector | float, scale_df: Vector | float, test: str
) -> dict[str, Vector]:
    """The statistic and the p-value of each change in deviance; NaN for a change of no df."""
    count = np.where(df == 0, math.nan, np.abs(df))
    with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit has a scale of zero
        chisq = np.where(df == 0, math.nan, np.abs(deviance) / scale)
    if test == "Chisq":
        return {"chisq": chisq, "p_value": chdtrc(count, chisq)}
    f = chisq / count
    return {"f": f, "p_value": fdtrc(count, scale_df, f)}
