"""What ``anova``, ``drop1`` and ``step`` share: a fit's submodels, and the test of a change in deviance."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
from scipy.special import chdtrc, fdtrc

from formulasmooth._base.arrays import Positions, Vector
from formulasmooth._base.errors import Error, is_number, one_of, warn
from formulasmooth._formula import ModelFrame, Term
from formulasmooth._likelihood.submodels import GlmSubmodels
from formulasmooth._models.glm.result import GlmFit
from formulasmooth._models.linear.result import LinearFit
from formulasmooth._models.projection import aliasing_limits, sparse_order
from formulasmooth._numerics.qr import reduce
from formulasmooth._report.numbers import number
from formulasmooth._smoothing.criteria import ratio
from formulasmooth._smoothing.submodels import LinearSubmodels, Submodel, Submodels
from formulasmooth._tools.checks import require_fits

Unpenalised: TypeAlias = LinearFit | GlmFit
P_TITLES = {"F": "Pr(>F)", "Chisq": "Pr(>Chi)"}


class _Product(Protocol):
    @property
    def variables(self) -> frozenset[str]: ...


T = TypeVar("T", bound=_Product)


def require_unpenalised(function: str, fit: Any) -> Unpenalised:
    """The fit, if it is from ``lm`` or ``glm``: the models whose terms can be tested exactly."""
    require_fits(function, [fit])
    if not isinstance(fit, Unpenalised):
        raise Error(
            f"{function} works on the terms of a fit from fs.lm or fs.glm, not {fit._call}. Fit the models "
            "you want to weigh, then test them with fs.anova(smaller, larger) or rank them with fs.compare."
        )
    return fit


def warn_if_perfect(fit: Unpenalised) -> None:
    if isinstance(fit, LinearFit) and fit.df_residual and fit._is_perfect:
        warn("The fit is perfect to within rounding, so comparisons of its terms mean little.")


def submodels(fit: Unpenalised, frame: ModelFrame) -> Submodels:
    """The models made of the columns of a frame: the fit's own, or another on the same rows."""
    design = frame.design
    limits = aliasing_limits(design)
    own = frame is fit._frame
    order = fit._smoother.order if own else sparse_order(design, frame.rows)
    if isinstance(fit, GlmFit):
        model = replace(
            fit._likelihood, points=frame.rows, intercept=design.intercept, limits=limits, order=order
        )
        return GlmSubmodels(model, fit._trials, fit._maximum if own else None)
    if own:
        return LinearSubmodels(fit._smoother.factor, limits)
    weights = frame.weights if frame.weighted else None
    return LinearSubmodels(
        reduce(frame.rows, fit._y, weights, intercept=design.intercept, order=order), limits
    )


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
    """The df and the deviance between pairs of nested models. With no df, only rounding differs."""
    with np.errstate(invalid="ignore"):  # an empty model can have an infinite deviance
        df, saved = (np.reshape(larger, (-1, 2)) - np.reshape(smaller, (-1, 2))).T * [[1], [-1]]
        return df + 0.0, np.where(df * saved <= 0, 0.0, saved)


def cost(criterion: str | float, n: int) -> float:
    """What an information criterion charges for a coefficient."""
    if is_number(criterion) and float(criterion) >= 0:
        return float(criterion)
    return math.log(n) if one_of("criterion", criterion, ("aic", "bic")) == "bic" else 2.0


def known_dispersion(fit: Unpenalised) -> bool:
    return isinstance(fit, GlmFit) and fit._family.known_dispersion


def chosen_test(fit: Unpenalised, test: str | None) -> str:
    """F if the dispersion is estimated, and chi-square if it is known, unless the user chose."""
    default = "Chisq" if known_dispersion(fit) else "F"
    return one_of("test", test, (None, "F", "Chisq")) or default


def dispersion(fit: Unpenalised, test: str) -> tuple[float, float]:
    """The dispersion and its degrees of freedom. An F test estimates it even for counts, as Pearson's."""
    if test == "F" and known_dispersion(fit):
        return ratio(float(fit._pearson @ fit._pearson), fit.df_residual) or math.nan, fit.df_residual
    return fit._scale**2, fit.df_residual


def dispersion_notes(fit: Unpenalised, test: str) -> list[str]:
    if test == "F" and known_dispersion(fit):
        return [
            f"The F tests use Pearson's estimate of the dispersion, {number(dispersion(fit, test)[0], 5)}."
        ]
    return []


def separation_notes(*fits: Unpenalised) -> list[str]:
    if any(isinstance(fit, GlmFit) and fit.separated for fit in fits):
        return ["Under separation no finite coefficients reach the deviance, and the tests are rough."]
    return []


def tested(df: Vector, deviance: Vector, scale: float, scale_df: float, test: str) -> dict[str, Vector]:
    """The statistic and the p-value of each change in deviance; NaN for a change of no df."""
    count = np.where(df == 0, math.nan, np.abs(df))
    with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit has a scale of zero
        chisq = np.where(df == 0, math.nan, np.abs(deviance) / scale)
    if test == "Chisq":
        return {"chisq": chisq, "p_value": chdtrc(count, chisq)}
    f = chisq / count
    return {"f": f, "p_value": fdtrc(count, scale_df, f)}
