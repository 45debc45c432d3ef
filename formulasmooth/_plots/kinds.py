"""Which plots a fit has, and the entry point to all of them."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from matplotlib.colors import is_color_like

from formulasmooth._base.errors import Error, require_known
from formulasmooth._plots import rows
from formulasmooth._plots.classes import plot_classes
from formulasmooth._plots.density import plot_density
from formulasmooth._plots.diagnostics import PANELS, plot_autocorrelation, plot_diagnostics
from formulasmooth._plots.estimates import plot_coefficients, plot_means
from formulasmooth._plots.fitted import plot_fit
from formulasmooth._plots.random_effects import plot_caterpillar
from formulasmooth._plots.terms import plot_class_terms, plot_terms
from formulasmooth._plots.tuning import plot_tuning
from formulasmooth._state import CovarianceChoice, Feature, FitState, coefficients_of

Kinds = dict[str, Callable[..., Any]]
WITHOUT_ROWS = ("coefficients", "path", "tuning")  # the kinds that need no rows in memory


def kinds(state: FitState) -> Kinds:
    """The plots that apply to this fit. Each takes the state, the Axes and its own options."""
    found: Kinds = {"fit": plot_density}
    estimates: Kinds = {"means": plot_means}
    if state.coefficients:
        estimates["coefficients"] = plot_coefficients
    if state.predictor.labels:
        found |= {"fit": plot_classes, **estimates}
        found |= {"terms": plot_class_terms} if state.coefficients else {}
        if Feature.HAT_VALUES not in state.method.lacks:
            found["leverage"] = rows.plot_leverage
    elif Feature.FITTED_MEAN in state.method.lacks:
        if state.coefficients:
            found |= {"terms": plot_terms, "leverage": rows.plot_leverage, **estimates}
    elif state.design.response is not None:
        found |= {"fit": plot_fit, "terms": plot_terms}
        found["diagnostics"] = partial(plot_diagnostics, list(PANELS))
        found |= {kind: partial(plot_diagnostics, [kind]) for kind in PANELS}
        found |= {"autocorrelation": plot_autocorrelation, **estimates}
        found |= {"leverage": rows.plot_leverage, "weights": rows.plot_weights, "matrix": rows.plot_matrix}
    if state.tuning:
        found["tuning"] = plot_tuning
    if state.design.random:
        found["random_effects"] = plot_caterpillar
    return found | dict(state.method.plots(state) if state.method.plots else {})


def plot(state: FitState, kind: Any, ax: Any, options: Mapping[str, Any]) -> Any:
    """Draw one kind of plot, after checking that it and its options apply to this fit."""
    known = kinds(state)
    if kind == "coefficients" and state.predictor.separated:
        coefficients_of(state)  # a classifier then has none, and this says why
    if not isinstance(kind, str) or kind not in known:
        hint = " Pass an Axes by name, as ax=." if hasattr(kind, "figure") else ""
        remedy = f"Choose from {', '.join(map(repr, known))}.{hint}"
        raise Error(f"A {state.call.function.__name__} fit has no plot of kind {kind!r}. {remedy}")
    if kind in ("weights", "matrix"):
        state.require(Feature.SMOOTHER_MATRIX)
    if kind not in WITHOUT_ROWS:
        state.source.collect()
    named = list(inspect.signature(known[kind]).parameters)[1:]
    takes = [*named[:-1], *CovarianceChoice._fields] if named[-1] == "choice" else named
    require_known(f"plot({kind!r})", options, takes, "option")
    if (colour := options.get("color")) is not None and not is_color_like(colour):
        raise Error(f'color={colour!r} is not a colour. Use a name or a code, such as "black" or "#0072B2".')
    return known[kind](state, ax, **options)
