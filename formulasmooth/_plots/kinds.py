"""Which plots a result has, and the one way in to all of them."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from matplotlib.colors import is_color_like

from formulasmooth._base.errors import Error
from formulasmooth._models.classify.result import ClassifierFit
from formulasmooth._models.density.result import DensityFit
from formulasmooth._models.linear.ridge_result import RidgeFit
from formulasmooth._plots import rows
from formulasmooth._plots.classes import plot_classes
from formulasmooth._plots.density import plot_density
from formulasmooth._plots.drawing.diagnostics import PANELS
from formulasmooth._plots.fitted import plot_fit
from formulasmooth._plots.terms import plot_terms
from formulasmooth._plots.tuning import plot_path, plot_tuning
from formulasmooth._results.fit import Fit
from formulasmooth._results.regression import Regression


def kinds(fit: Fit) -> dict[str, Callable[..., Any]]:
    """The plots that apply to this result. Each takes the fit, the Axes and its own options."""
    found: dict[str, Callable[..., Any]] = {}
    if isinstance(fit, Regression):
        found |= {"fit": plot_fit, "terms": plot_terms, "diagnostics": rows.plot_diagnostics}
        found |= {kind: partial(rows.plot_panel, kind) for kind in PANELS}
        found |= {"leverage": rows.plot_leverage, "weights": rows.plot_weights, "matrix": rows.plot_matrix}
    elif isinstance(fit, ClassifierFit):
        found = {"fit": plot_classes} | ({} if fit._rule.hat is None else {"leverage": rows.plot_leverage})
    elif isinstance(fit, DensityFit):
        found = {"fit": plot_density}
    if getattr(fit, "_tuned", None):
        found["tuning"] = plot_tuning
    if isinstance(fit, RidgeFit):
        found["path"] = plot_path
    return found


def plot(fit: Fit, kind: Any, ax: Any, options: Mapping[str, Any]) -> Any:
    """Draw one kind of plot, once it and its options are known to apply."""
    known = kinds(fit)
    if not isinstance(kind, str) or kind not in known:
        hint = " Pass an Axes by name, as ax=." * hasattr(kind, "figure")
        raise Error(
            f"A {fit._call.function.__name__} fit has no plot of kind {kind!r}. "
            f"Choose from {', '.join(map(repr, known))}.{hint}"
        )
    takes = list(inspect.signature(known[kind]).parameters)[1:]
    for name in options.keys() - set(takes):
        raise Error(f"plot({kind!r}) has no option {name!r} for this fit. It takes {', '.join(takes)}.")
    if (colour := options.get("color")) is not None and not is_color_like(colour):
        raise Error(
            f'color={colour!r} is not a colour. Use a name such as "black", or a code such as "#0072B2".'
        )
    return known[kind](fit, ax, **options)
