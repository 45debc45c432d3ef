"""What is saved of a fit in place of its rows. ``rowless.py`` makes a state of it again."""

from contextlib import suppress
from typing import Any, cast

import numpy as np

from formulasmooth._base.errors import Error
from formulasmooth._loading.groups import absorbed_parts, mixed_parts
from formulasmooth._models.absorbed.state import AbsorbedState
from formulasmooth._models.classify.states import ParametricState
from formulasmooth._models.gam.state import AdditiveState
from formulasmooth._models.mixed.state import MixedState
from formulasmooth._numerics.qr import reduce, triangle_of
from formulasmooth._state.fit import FitState
from formulasmooth._state.generalised import GlmLikelihood
from formulasmooth._state.regression import RegressionState

# The numbers that a state may have. The first are every regression's, and the others are some model's own.
NUMBERS = (
    "edf", "df_residual", "deviance", "null_deviance", "dispersion", "r_squared", "log_likelihood",
    "total_weight", "gcv", "comparison_df", "is_perfect", "term_centres",
    "penalty", "alpha", "tau", "total_loss", "score", "misfit", "reml",
)  # fmt: skip


def solution_of(state: FitState) -> dict[str, Any]:
    """The coefficients, their covariance, and all else that predictions at new rows need."""
    if isinstance(state, ParametricState):
        return _classifier(state)
    if not (isinstance(state, RegressionState) and state.coefficients):
        raise Error(
            f"{state.call} has no table of coefficients, and is rebuilt from its rows when it is loaded, so "
            'it cannot be saved with rows=False. Save the rows, or use fs.gam or classify(method="logistic").'
        )
    smoother, own, method, family = state.basis_smoother, state.coefficients, state.method, state.family
    likelihood, has_errors = cast(GlmLikelihood, state.likelihood), "standard errors" not in method.lacks
    return {
        "names": list(own.names),
        "estimates": own.estimates,
        "curves": own.smooths,
        "basis_estimates": own.of_basis,
        "to_reported": own.to_reported,
        "shift": smoother.factor.shift,
        "shifted_estimates": smoother.coefficients(smoother.response),
        "covariance_root": state.covariance_root(state.variance) if has_errors else None,
        "variance": state.variance,
        "aliasing": _aliasing(state),
        "separation": likelihood.estimate.directions if likelihood.separated else None,
        "family": (
            family.name,
            family.link.name,
            getattr(family, "theta", None),
            getattr(family, "power", None),
        ),
        "estimates_theta": family.estimates_theta,
        "least_squares": likelihood.least_squares,
        "method": (method.name, method.unpenalised, method.estimand, dict(method.lacks)),
        "numbers": _numbers(state),
        "explained": state.known.explained,
        "facts": state.table_rows(),
        "smooth_tests": state.smooth_tests(),
        "smooths": _smooths(state) if isinstance(state, AdditiveState) else None,
        "absorbed": absorbed_parts(state) if isinstance(state, AbsorbedState) else None,
        "mixed": mixed_parts(state) if isinstance(state, MixedState) else None,
    }


def _numbers(state: RegressionState) -> dict[str, Any]:
    out, in_memory = {}, state.source.in_memory
    for name in NUMBERS:
        if in_memory or name != "term_centres" or name in vars(state):  # a pickle never reads a Dask frame
            with suppress(Error, AttributeError):
                out[name] = getattr(state, name)
    if in_memory and "quick hat values" not in state.method.lacks:
        with suppress(Error):
            out["loocv"] = state.loocv
    return out | {"information": (state.information(0), state.information(1))}


def _aliasing(state: RegressionState) -> Any:
    """If an ordinary column is aliased, the triangular factor of those columns and their shift."""
    assert state.coefficients
    count = len(state.design.column_names)
    if state.design.absorbed or not np.isnan(state.coefficients.estimates[:count]).any():
        return None
    factor = state.basis_smoother.factor
    if state.likelihood.separated:  # its own factor leaves out the separated rows
        factor = reduce(state.frame.rows, intercept=state.design.intercept)
    return triangle_of(np.array(factor.x[:, :count])), factor.shift[:count]


def _smooths(state: AdditiveState) -> list[tuple[Any, ...]]:
    return [(term.name, term.smooth, term.level, term.columns, term.functions) for term in state.basis.terms]


def _classifier(state: ParametricState) -> dict[str, Any]:
    rule = state.rule
    factor, aliased = rule.smoother.factor, rule.smoother.solution.rank < len(state.design.column_names)
    return {
        "classes": state.labels.classes,
        "class_values": state.labels.values,
        "names": rule.names(state.design.column_names, state.labels.index()),
        "estimates": rule.estimates(),
        "covariance_root": None if rule.separated else rule.covariance_root(),
        "aliasing": (triangle_of(np.array(factor.x)), factor.shift) if aliased else None,
        "method": state.method.name,
        "numbers": {name: getattr(rule, name) for name in ("edf", "deviance", "total", "observations")},
    }
