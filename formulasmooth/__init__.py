"""R-style regression and smoothing from formulas, with hat values and effective df."""

from importlib import import_module
from typing import Any

from formulasmooth._errors import Error, FitWarning

__all__ = ["Error", "FitWarning"]

_MODELS = "lm ridge knn locpoly loess smooth_spline gam glm classify density model_matrix".split()
_COMPARE = """anova drop1 step vif linear_hypothesis specification_tests coef_table compare cross_validate
bias_variance overlay explore""".split()


def __getattr__(name: str) -> Any:
    if name == "datasets":
        return import_module("formulasmooth.datasets")
    for folder, names in (("_models", _MODELS), ("_compare", _COMPARE)):
        if name in names:
            return getattr(import_module(f"formulasmooth.{folder}.{name}"), name)
    raise AttributeError(name)
