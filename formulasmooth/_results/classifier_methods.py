"""The members of a classifier that depend on its method."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from formulasmooth._base.arrays import Points
from formulasmooth._base.errors import Error
from formulasmooth._formula import DesignRows, ModelFrame
from formulasmooth._models.classify.discriminant import Discriminant
from formulasmooth._models.classify.logistic import Logistic
from formulasmooth._report.numbers import number
from formulasmooth._results.fit import Call, Fit
from formulasmooth._results.projection import warn_if_undetermined
from formulasmooth._results.smooth import Method, points
from formulasmooth._results.tuned import kept_options, tuning_notes, tuning_table, tuning_text, tuning_value
from formulasmooth._smoothing.classes import Rule, Smoothed
from formulasmooth._smoothing.least_squares import LeastSquares
from formulasmooth._smoothing.tuning import Tuned
from formulasmooth._state.labels import Labels

ARGUMENTS = {
    "lm": (),
    "knn": ("k", "scale", "edf"),
    "locpoly": ("bandwidth", "degree", "kernel", "edf"),
    "loess": ("span", "degree", "surface", "edf"),
    "logistic": (),
    "lda": ("prior",),
    "qda": ("prior",),
}


class Undefined(Error, AttributeError):
    """A member that this method does not have. ``hasattr`` is then false."""


class MethodMembers(Fit):
    """A rule on a model frame. ``tuned`` is given for the local smoothers."""

    def __init__(
        self, call: Call, frame: ModelFrame, labels: Labels, rule: Rule, method: Method, tuned: Tuned | None
    ) -> None:
        super().__init__(call, frame)
        self._labels, self._rule, self._method, self._tuned = labels, rule, method, tuned
        self._coordinates = frame.rows.take([]).coordinates().names if tuned else ()

    def _points(self, rows: DesignRows) -> Points:
        """New rows, as the rule takes them."""
        if self._tuned:
            return points(rows)
        if isinstance(self._rule, Smoothed | Logistic) and isinstance(self._rule.smoother, LeastSquares):
            warn_if_undetermined(self._rule.smoother, rows)
        return rows

    def _undefined(self, member: str, owners: str) -> Undefined:
        return Undefined(
            f"A classifier with method={self.method!r} has no {member}. That belongs to {owners}."
        )

    def _value(self, argument: str, owner: str) -> Any:
        if not self._tuned or self._tuned.argument != argument:
            raise self._undefined(argument, owner)
        return tuning_value(self._tuned, self._coordinates)

    @property
    def method(self) -> str:
        """The method's name, as it was given."""
        return self._call.options["method"]

    @property
    def k(self) -> int:
        """The number of neighbours that ``knn`` used."""
        return self._value("k", "knn")

    @property
    def bandwidth(self) -> float | pd.Series:
        """The bandwidth that ``locpoly`` used. With several predictors, a Series of one each."""
        return self._value("bandwidth", "locpoly")

    @property
    def span(self) -> float:
        """The span that ``loess`` used."""
        return self._value("span", "loess")

    @property
    def tuning(self) -> pd.DataFrame:
        """The search: a row for each candidate, with its value, ``edf``, ``loocv`` and ``gcv``.

        The criteria are Brier scores of the raw scores, and not error rates.
        """
        if not (self._tuned and (search := self._tuned.search)):
            raise Undefined(
                "This classifier made no search. knn, locpoly and loess do, given 'auto' or edf=."
            )
        return tuning_table(self._tuned.argument, search, self._coordinates)

    @property
    def prior(self) -> pd.Series:
        """The probability that ``lda`` or ``qda`` gives each class before it sees the predictors."""
        if not isinstance(self._rule, Discriminant):
            raise self._undefined("prior", "lda and qda")
        return pd.Series(self._rule.priors, index=self._labels.index(), name="prior", copy=True)

    @property
    def coef(self) -> pd.DataFrame:
        """For ``logistic``: log odds against the first class, by term and class. R: ``t(coef(fit))``."""
        if not isinstance(self._rule, Logistic):
            raise self._undefined("coef", "logistic")
        if self._rule.separated:
            raise Undefined(
                "There is separation among the classes, so the coefficients have no finite estimate. "
                "predict and predict_proba still work; for two classes, fs.glm names the terms that separate."
            )
        terms = pd.Index(self._frame.design.column_names, name="term")
        return pd.DataFrame(self._rule.coefficients(), index=terms, columns=self._labels.index()[1:])

    @property
    def edf(self) -> float:
        """Effective degrees of freedom: the sum of the hat values.

        For ``lda`` and ``qda``, the number of parameters in the differences between discriminants.
        """
        return self._rule.edf

    @property
    def hatvalues(self) -> pd.Series:
        """The weight of each row in its own scores. For ``logistic``, at the final working weights."""
        if self._rule.hat is None:
            raise self._undefined("hatvalues", "the smoothers and logistic")
        return self._series(self._rule.hat, "hatvalues")

    @property
    def leverage(self) -> pd.Series:
        """Another name for ``hatvalues``."""
        return self.hatvalues

    @property
    def _approximate(self) -> bool:
        """Whether leave-one-out error rests on one Newton step."""
        return isinstance(self._rule, Logistic) and not self._rule.refits

    def _kept_options(self, changes: Mapping[str, Any]) -> Mapping[str, Any]:
        if changes.get("method", self.method) != self.method:
            shared = ARGUMENTS[self.method] == ARGUMENTS.get(str(changes["method"]))
            return self._call.options if shared else {}
        options = self._call.options
        return kept_options(self._tuned.argument, options, changes) if self._tuned else options

    def _settings(self) -> list[tuple[str, str]]:
        pairs = [("Method", self._method.name)]
        if self._tuned:
            name = self._tuned.argument
            text = tuning_text(self._tuned, self._coordinates).replace("out error", "out Brier score")
            pairs.append((name if name == "k" else name.capitalize(), text))
        if isinstance(self._rule, Discriminant):
            pairs.append(("Prior", ", ".join(number(share, 3) for share in self._rule.priors)))
        return [*pairs, *self._method.settings]

    def _notes(self) -> list[str]:
        notes = super()._notes()
        if self._tuned and self._tuned.chosen_by in ("loocv", "gcv"):
            notes.append(
                f"The {self._tuned.argument} was chosen from these data, which flatters the leave-one-out "
                "error. fs.cross_validate chooses it again in each fold."
            )
            notes += tuning_notes(self._tuned)[1:]  # the first is about standard errors
        if isinstance(self._rule, Logistic) and self._rule.separated:
            notes.append(
                "There is separation among the classes, so the likelihood has no maximum. The predictions "
                "are those near its limit, where some probabilities are 0 or 1, and there are no "
                "coefficients."
            )
        return notes
