"""The package's models as scikit-learn estimators. It needs the ``sklearn`` extra."""

import inspect
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, Self

import numpy as np
import pandas as pd

from formulasmooth._base import Error, one_of
from formulasmooth._formula import Table, parse, quote, require_text
from formulasmooth._models.classify.model import classify

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
except ModuleNotFoundError as error:
    remedy = 'In a clone of formulasmooth, run: pip install ".[sklearn]"'
    raise Error(f"This needs sklearn, which is not installed. {remedy}") from error

__all__ = ["FormulaClassifier", "FormulaRegressor"]

_Env = Mapping[str, Any] | None
_REGRESSIONS = ("lm", "ridge", "knn", "locpoly", "loess", "smooth_spline", "gam", "glm")
_OWN = {"formula", "model", "env"}
_SHARED = ("formula", "data", "weights", "env")


class _FormulaEstimator(BaseEstimator):
    """The base of both estimators. A model's argument becomes a parameter once it is given."""

    def __init__(self, formula: str = "~ .", model: str = "lm", *, env: _Env = None, **options: Any) -> None:
        self.formula, self.model, self.env = formula, model, env
        self._options = options

    def __setattr__(self, name: str, value: Any) -> None:
        # scikit-learn marks what is private or fitted with an underscore. Any other name is a parameter.
        if name in _OWN or name.strip("_") != name or hasattr(type(self), name):
            super().__setattr__(name, value)
        else:
            self.set_params(**{name: value})

    def __getattr__(self, name: str) -> Any:
        options = vars(self).get("_options", {})
        return options[name] if name in options else super().__getattribute__(name)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """``formula``, ``model``, ``env``, and those of the model's own arguments that were given."""
        return {"formula": self.formula, "model": self.model, "env": self.env, **self._options}

    def set_params(self, **params: Any) -> Self:
        """Set parameters, which may be arguments of the model that the constructor was not given."""
        for name in params.keys() & _OWN:
            setattr(self, name, params.pop(name))
        self._options = self._options | params
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _table(self, X: Any, reset: bool) -> Table:
        """X as a table. The columns of an array are named as at the fit, or else x0, x1 and so on."""
        labels = getattr(X, "column_names", X.columns) if hasattr(X, "columns") else None
        named = labels is not None and all(isinstance(name, str) for name in labels)
        if named and (reset or hasattr(self, "feature_names_in_")):
            table = Table.of(X)
            validate_data(self, pd.DataFrame(columns=table.names), reset=reset, skip_check_array=True)
            return table
        if isinstance(X, pd.DataFrame):  # an array could not hold its dtypes
            validate_data(self, X, reset=reset, skip_check_array=True)
        else:
            X = pd.DataFrame(validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False))
        names = getattr(self, "feature_names_in_", [f"x{j}" for j in range(X.shape[1])])
        return Table.of(X.set_axis(list(names), axis=1))

    def _response(self, y: Any) -> Any:
        if y is None:
            raise Error(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        return column_or_1d(y, warn=True)

    def _fit(self, function: Callable[..., Any], X: Any, y: Any, weights: Any, options: Any) -> Self:
        table, text = self._table(X, reset=True), require_text(self.formula)
        if len(y) != len(table):
            raise Error(f"X has {len(table)} rows and y has {len(y)}. Give one response for each row.")
        parsed = parse(text, table.names, True)
        if parsed.response is None:
            name = "y"
            while name in table or name in parsed.other_names:
                name = f".{name}"
            text = f"{quote(name)} {text.lstrip()}"
        elif parsed.response.node.kind == "name":
            name = parsed.response.node.value
        else:
            message = (
                "The response is the y given to fit, so the left side can only be a name for it. "
                "To transform it, use scikit-learn's TransformedTargetRegressor."
            )
            raise parsed.response.node.fault(message, text)
        # If the formula names an unknown column, all are kept so that the error can suggest a near match.
        unknown = any(read not in table for part in parsed.predictors for read in part.reads)
        data = (table if unknown else table.select(parsed.columns)).with_columns({name: y})
        # scikit-learn matches rows by position, whatever their labels.
        weights = None if weights is None else np.asarray(weights)
        self.fit_ = function(text, data, weights=weights, env=self.env, **options)
        return self

    def _new(self, X: Any) -> Table:
        check_is_fitted(self, "fit_")
        return self._table(X, reset=False)


class FormulaRegressor(RegressorMixin, _FormulaEstimator):
    """Any of the package's regressions as a scikit-learn regressor.

    >>> from formulasmooth.sklearn import FormulaRegressor
    >>> cars = fs.datasets.load("cars")
    >>> FormulaRegressor("~ speed", model="loess", span=0.5).fit(cars, cars["dist"]).fit_.span
    0.5

    Parameters
    ----------
    formula : str
        The right side, such as ``"~ x + g"``. The columns of an array are ``x0``, ``x1`` and so on.
    model : {"lm", "ridge", "knn", "locpoly", "loess", "smooth_spline", "gam", "glm"}
    env : mapping, optional
        Constants and functions for the formula to use.
    **options
        The model's own arguments, such as ``span``. A search may set ones that are not given here.

    Attributes
    ----------
    fit_
        The result of the model function, with its ``summary()``, ``hatvalues`` and the rest.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. ``sample_weight`` holds precision weights, and incomplete rows are dropped."""
        model = one_of("model", self.model, _REGRESSIONS)
        function = getattr(import_module("formulasmooth"), model)
        takes = [name for name in inspect.signature(function).parameters if name not in _SHARED]
        for name in self._options.keys() - takes:
            own = f"It takes {', '.join(takes)}." if takes else "It has none of its own."
            raise Error(f"model={self.model!r} has no argument {name!r}. {own}")
        return self._fit(function, X, self._response(y), sample_weight, self._options)

    def predict(self, X: Any) -> Any:
        """The fit at these rows as an array, with NaN where a predictor is missing."""
        new = self._new(X)
        return self.fit_.predict(new).to_numpy(copy=True)


class FormulaClassifier(ClassifierMixin, _FormulaEstimator):
    """``classify`` as a scikit-learn classifier.

    >>> from formulasmooth.sklearn import FormulaClassifier
    >>> iris = fs.datasets.load("iris")
    >>> X, y = iris.drop(columns="Species"), iris["Species"]
    >>> FormulaClassifier().fit(X, y).score(X, y)
    0.98

    Parameters
    ----------
    formula, env
        As for ``FormulaRegressor``.
    model : {"lda", "qda", "logistic", "knn", "locpoly", "loess", "lm"}
        The ``method`` of ``classify``, which may also be given by that name.
    **options
        The method's own arguments, such as ``k``. A search may set ones that are not given here.

    Attributes
    ----------
    fit_ : ClassifierFit
    classes_ : ndarray
        The labels, sorted.
    """

    def __init__(self, formula: str = "~ .", model: str = "lda", *, env: _Env = None, **options: Any) -> None:
        super().__init__(formula, model, env=env, **options)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the classifier. ``sample_weight`` says how much each row counts."""
        options = {"method": self.model} | self._options
        if self.model not in ("lda", options["method"]):
            raise Error(f"model={self.model!r} and method={options['method']!r} set one thing. Give one.")
        y = self._response(y)
        labelled = y[~pd.isna(y)]
        check_classification_targets(labelled)
        classes = np.unique(labelled)
        weights = np.asarray(sample_weight)
        counted = y[weights != 0] if weights.shape == y.shape else y
        if pd.Series(counted).nunique() == 1:
            raise Error(f"y has only one class, {counted[0]}. A classifier needs rows of at least two.")
        self._fit(classify, X, pd.Categorical(y, classes), sample_weight, options)
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> Any:
        """A column for each of ``classes_``, with NaN where a predictor is missing."""
        new = self._new(X)
        # A class whose rows were all dropped is unknown to the fit.
        return self.fit_.predict_proba(new).reindex(columns=self.classes_, fill_value=0.0).to_numpy(copy=True)

    def predict(self, X: Any) -> Any:
        """The likeliest class of each row. Where a predictor is missing it is NaN."""
        new = self._new(X)
        labels = self.fit_.predict(new)
        return np.asarray(labels) if labels.hasnans else self.classes_[labels.cat.codes]
