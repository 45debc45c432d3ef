"""The result of ``classify``."""

import math
from collections.abc import Mapping
from typing import Any, Literal, Unpack, cast

import numpy as np
import pandas as pd
from scipy.special import ndtri

from formulasmooth._base import CovarianceArgs, Matrix, Positions, require_memory
from formulasmooth._base.errors import Error, Undefined, listing, one_of, proportion, refuse_unused, whole
from formulasmooth._formula import Table
from formulasmooth._models.classify import report
from formulasmooth._models.classify.likely import ODDS
from formulasmooth._models.mixed.result import MixedFit
from formulasmooth._report import Block, Facts, Summary, TableBlock, degrees, number, printed
from formulasmooth._results import Fit, Regression, augmented, basis, coefficients
from formulasmooth._results.smooth import SmoothFit
from formulasmooth._smoothing.classes import harden, indicators
from formulasmooth._state import ClassifierState, Feature, Statistics, in_place, predictor_of, with_new_levels
from formulasmooth._state.classifier import LinearClasses, probability_limits
from formulasmooth._state.covariance import CovarianceChoice
from formulasmooth._state.estimates import coefficients_of, estimates_of, has_errors

LARGEST_TABLE = 20  # classes; a summary leaves out a larger confusion matrix
ARGUMENTS = {
    "lm": (),
    "knn": ("k", "scale", "edf"),
    "locpoly": ("bandwidth", "degree", "kernel", "edf"),
    "loess": ("span", "degree", "surface", "edf"),
    "logistic": ("quadrature", "reml"),
    "ordinal": ("quadrature", "reml"),
    "lda": ("prior",),
    "qda": ("prior",),
}


class ClassifierFit(Fit):
    """A fitted classifier. Probabilities come first, and ``predict`` hardens them into labels."""

    _state: ClassifierState
    tidy = coefficients.tidy
    confint = coefficients.confint
    vcov = coefficients.vcov
    steps = property(basis.steps)
    variance_components, random_effects = MixedFit.variance_components, MixedFit.random_effects
    is_singular = MixedFit.is_singular
    leverage = Regression.leverage
    k, bandwidth, span = SmoothFit.k, SmoothFit.bandwidth, SmoothFit.span

    def _only(self, member: str, *methods: str) -> ClassifierState:
        """The state, if the method is one of those that have this member."""
        if self.method not in methods:
            owners = f"That belongs to {' and '.join(methods)}."
            raise Undefined(f"A classifier with method={self.method!r} has no {member}. {owners}")
        return self._state

    def _harden(self, scores: Matrix, threshold: float | None) -> Positions:
        if threshold is not None and (count := len(self.classes)) > 2:
            remedy = "Compare the columns of predict_proba() instead."
            raise Error(f"threshold= needs two classes, and there are {count}. {remedy}")
        threshold = None if threshold is None else proportion("threshold", threshold)
        return harden(self._state.predictor.probabilities(scores), threshold)

    def _error_rate(self, chosen: Positions) -> float:
        return float(np.average(chosen != self._state.codes, weights=self._state.frame.weights))

    @property
    def classes(self) -> pd.Index:
        """The classes in order: a categorical's own, and otherwise sorted."""
        return self._state.labels.index()

    def predict_proba(
        self,
        new: Any = None,
        *,
        interval: Literal["confidence"] | None = None,
        level: float = 0.95,
        random: bool = True,
        new_levels: bool = False,
    ) -> pd.DataFrame:
        """The probability of each class. R: ``predict(fit, new)$posterior``, or ``type="probs"``.

        The frame has a column per class, on the index of ``new``. Each row lies in [0, 1] and sums to 1, or
        is NaN where a predictor is missing. A smoother's negative scores become 0 and the rest are rescaled.

        >>> fit = fs.classify("Species ~ Petal.Width", fs.datasets.load("iris"), method="lda")
        >>> fit.predict_proba({"Petal.Width": [1.6]}).round(2)
           setosa  versicolor  virginica
        0     0.0        0.78       0.22

        Parameters
        ----------
        new : DataFrame, optional
            The predictors. By default, the rows of the fit.
        interval, level : optional
            For ``logistic`` and ``ordinal``, ``"confidence"`` gives the columns under each of ``fit``,
            ``se``, ``lower`` and ``upper``. The limits are made on the logit scale.
        random, new_levels : bool
            With ``random=False`` all the random effects are zero, and with ``new_levels=True`` a new group's.
        """
        state, (scores, index) = self._state, self._state.scores(new, random, new_levels)
        p = state.predictor.probabilities(scores)
        if one_of("interval", interval, (None, "confidence")) is None:
            refuse_unused("without interval=", 'Add interval="confidence".', level=level != 0.95)
            return pd.DataFrame(p, index=index.copy(), columns=self.classes)
        has_errors(state, needed=True)
        rows = state.predicted_rows(new, random, new_levels)
        se = cast(LinearClasses, state.predictor).standard_errors(rows)
        se = se if new is None else in_place(rows, se)
        limits = probability_limits(p, ndtri(0.5 + proportion("level", level) / 2) * se)
        columns = pd.MultiIndex.from_product([["fit", "se", "lower", "upper"], self.classes])
        return pd.DataFrame(np.hstack([p, se, *limits]), index.copy(), columns)

    def predict_scores(
        self, new: Any = None, *, random: bool = True, new_levels: bool = False
    ) -> pd.DataFrame:
        """The raw scores behind ``predict_proba``, with a column per class.

        For a smoother they are the regressions of the class indicators, which may leave [0, 1]. For
        ``logistic`` they are log odds against the first class, and for ``lda`` and ``qda`` the discriminants.
        For ``ordinal`` they are log probabilities.
        """
        scores, index = self._state.scores(new, random, new_levels)
        return pd.DataFrame(scores, index=index.copy(), columns=self.classes, copy=True)

    def predict(
        self,
        new: Any = None,
        *,
        threshold: float | None = None,
        random: bool = True,
        new_levels: bool = False,
    ) -> pd.Series:
        """The likeliest class of each row. A tie goes to the class that is first in ``classes``.

        Labels have the response's own type and the index of ``new``, and are missing where a predictor is.
        With two classes, the second is chosen where its probability is above ``threshold``, which by default
        is 0.5. The other arguments are those of ``predict_proba``.

        >>> fit = fs.classify("am ~ wt", fs.datasets.load("mtcars"), method="logistic")
        >>> fit.predict({"wt": [2.5, 3.2]}).tolist(), fit.predict({"wt": [3.2]}, threshold=0.2).tolist()
        ([1, 0], [1])
        """
        scores, index = self._state.scores(new, random, new_levels)
        return self._state.labels.decode(self._harden(scores, threshold), index, "predicted")

    @property
    def fitted(self) -> pd.Series:
        """The predicted class of each row of the fit."""
        return self.predict().rename("fitted")

    def simulate(self, draws: int = 1, seed: int = 0) -> pd.DataFrame:
        """A class for each row from its fitted probabilities, with a column for each draw. R: ``simulate``.

        Each draw has new random effects.
        """
        state, rng = self._state, np.random.default_rng(whole("seed", seed, 0))
        require_memory(state.n * whole("draws", draws), f"{draws:,} draws", "Take fewer draws.")
        columns = []
        for draw in range(1, int(draws) + 1):
            below = state.redrawn(rng).cumsum(axis=1)[:, :-1]
            codes = np.where(np.isnan(below[:, 0]), -1, (rng.random((state.n, 1)) > below).sum(axis=1))
            columns.append(state.labels.decode(codes, state.frame.rows.index, f"sim_{draw}"))
        return pd.concat(columns, axis=1)

    def confusion_matrix(self, new: Any = None, *, threshold: float | None = None) -> pd.DataFrame:
        """Counts of rows by actual class (down) and predicted class (across).

        ``new`` has the response and the predictors. By default the rows are the fit's, which count by weight.
        A group that the fit did not have has no random effect. ``threshold`` is as for ``predict``.
        """
        state, labels = self._state, self._state.labels
        if new is None:
            actual, scores = state.codes, state.own_scores
        else:
            rows = with_new_levels(state.design, Table.of(new), response=True)
            actual, scores = labels.encode(rows), state.scores_at(rows)
        chosen, count = self._harden(scores, threshold), len(labels.classes)
        known = chosen >= 0
        weights = state.frame.weights[known] if new is None and state.source.tally.weighted else None
        cells = np.bincount((actual * count + chosen)[known], weights, count**2).reshape(count, count)
        return pd.DataFrame(cells, labels.index("actual"), labels.index("predicted"))

    @property
    def error_rate(self) -> float:
        """The weighted share of the fit's own rows that it gets wrong."""
        return self._error_rate(harden(self._state.probabilities()))

    @property
    def loocv(self) -> float:
        """The error rate when each observation is classified by the fit without it.

        Weights that are whole numbers count observations. With other weights, a row is left out whole.
        The tuning value and the priors are held. A row that the others cannot classify counts as wrong.
        ``logistic`` and ``ordinal`` take one Newton step for each row, and refit where that leaves doubt.
        On large data they do not refit, and the summary then says so.
        """
        return self._error_rate(self._state.left_out)

    @property
    def brier(self) -> float:
        """The training Brier score. For two classes it is the mean of ``(p - y)**2``.

        For more, it is the mean squared distance from the probabilities to the indicators of the classes.
        """
        state = self._state
        misses = state.probabilities() - indicators(state.codes, len(state.labels.classes))
        squared_error = float(np.average(np.square(misses).sum(axis=1), weights=state.frame.weights))
        return state.labels.brier_share * squared_error

    def glance(self) -> pd.DataFrame:
        """The model's numbers as one row, labelled by the call. R: ``broom::glance``."""
        return self._glance(("nobs", "edf", "error_rate", "loocv", "brier"))

    def augment(self) -> pd.DataFrame:
        """Every input row with its class, its leave-one-out class and a ``prob_`` column for each class.

        They are missing where the row was dropped. A name that the data already uses gets a leading dot.
        """
        state, results = self._state, dict[str, Any]()
        rows, probabilities = state.frame.rows, state.probabilities()
        for name, chosen in ("fitted", harden(probabilities)), ("loo_fitted", state.left_out):
            codes = np.nan_to_num(in_place(rows, chosen.astype(float)), nan=-1).astype(np.intp)
            results[name] = state.labels.decode(codes, rows.input_index, name).array
        for label, column in zip(self.classes, in_place(rows, probabilities).T, strict=True):
            results[f"prob_{label}"] = column.copy()
        return augmented(state.call.table, results)

    @property
    def method(self) -> str:
        """The method's name, as it was given."""
        return self._state.call.options["method"]

    @property
    def tuning(self) -> pd.DataFrame:
        """The search: a row for each candidate, with its value, ``edf``, ``loocv`` and ``gcv``.

        The criteria are Brier scores of the raw scores, and not error rates.
        """
        if not ((tuning := self._state.tuning) and tuning.tuned.search):
            raise Undefined("This classifier made no search. knn, locpoly and loess do with 'auto' or edf=.")
        return tuning.table(tuning.tuned.search)

    @property
    def prior(self) -> pd.Series:
        """The probability that ``lda`` or ``qda`` gives each class before it sees the predictors."""
        return pd.Series(self._only("prior", "lda", "qda").rule.priors, self.classes, name="prior", copy=True)

    @property
    def group_means(self) -> pd.DataFrame:
        """For ``lda`` and ``qda``: each class's mean of each column that is not aliased. R: ``fit$means``."""
        classes = self._only("group_means", "lda", "qda").rule.classes
        return printed(pd.DataFrame(classes.means + classes.x.shift, self.classes, classes.names))

    @property
    def scaling(self) -> pd.DataFrame:
        """For ``lda``: the coefficients of each discriminant, by term. R: ``fit$scaling``, up to signs."""
        rule = self._only("scaling", "lda").rule
        terms = pd.Index(rule.classes.names, name="term")
        return printed(pd.DataFrame(rule.axes.scaling, terms, rule.axis_names, copy=True))

    def discriminants(self, new: Any = None) -> pd.DataFrame:
        """For ``lda``: each row's coordinates on the axes, NaN if it is incomplete. R: ``predict(fit)$x``.

        >>> iris = fs.datasets.load("iris")
        >>> fs.classify("Species ~ .", iris).discriminants(iris.head(1)).round(2)
            LD1  LD2
        0 -8.06 -0.3
        """
        rule, rows = self._only("discriminants", "lda").rule, self._state.rows_at(new)
        if new is None:
            return pd.DataFrame(rule.project(rows), rows.index.copy(), rule.axis_names)
        return pd.DataFrame(in_place(rows, rule.project(rows)), rows.input_index.copy(), rule.axis_names)

    @property
    def coef(self) -> pd.DataFrame | pd.Series:
        """For ``logistic``: log odds against the first class, by term and class. R: ``t(coef(fit))``.

        For ``ordinal``: a Series of the slopes of the log odds of a higher class. R: ``coef``.
        """
        own, others = coefficients_of(self._only("coef", *ODDS)), self.classes[1:]
        estimates = pd.Series(own.estimates, own.index(), copy=True)
        if self.method == "ordinal":
            return estimates.iloc[: -len(others)].rename("coef")
        terms = estimates.index[: len(estimates) // len(others)].get_level_values("term")
        return pd.DataFrame(estimates.to_numpy().reshape(len(others), -1).T, terms, others)

    @property
    def deviance(self) -> float:
        """For ``logistic`` and ``ordinal``: minus twice the log-likelihood. R: ``deviance``."""
        return self._only("deviance", *ODDS).statistics.deviance

    @property
    def log_likelihood(self) -> float:
        """For ``logistic`` and ``ordinal``. A row of weight w counts as w observations. R: ``logLik``."""
        return self._only("log_likelihood", *ODDS).statistics.log_likelihood

    @property
    def aic(self) -> float:
        """For ``logistic`` and ``ordinal``: the deviance plus twice the number of parameters. R: ``AIC``."""
        return self._only("aic", *ODDS).statistics.information(2)

    @property
    def bic(self) -> float:
        """For ``logistic`` and ``ordinal``: Schwarz's criterion, with the total weight as n. R: ``BIC``."""
        statistics = self._only("bic", *ODDS).statistics
        return statistics.information(math.log(statistics.total_weight))

    @property
    def quadrature(self) -> int:
        """With random terms, the points along each effect. 1 is Laplace's approximation. R: ``nAGQ``."""
        predictor_of(self._state)
        return self._state.statistics.choices.get("quadrature", 1)

    def _smoothed(self) -> Statistics:
        if not self._state.design.smooths:
            raise Undefined(f"{self._state.call} has no smooth terms. logistic and ordinal take s(x).")
        return self._state.statistics

    def smooth_tests(self) -> pd.DataFrame:
        """As for ``gam``. With more than two classes, ``logistic`` has a row ``class:term`` for each."""
        return printed(self._smoothed()["smooth_tests"].copy())

    @property
    def term_edf(self) -> pd.Series:
        """Each smooth's effective degrees of freedom; 1 is a straight line. R: ``summary(fit)$edf``."""
        return self._smoothed()["smooth_tests"]["edf"].copy()

    @property
    def penalties(self) -> pd.Series:
        """The size of each penalty, on the scale of ``sp=``. R: ``fit$sp``."""
        return pd.Series(self._smoothed()["penalties"], name="sp", dtype=float).rename_axis("penalty")

    @property
    def edf(self) -> float:
        """Effective degrees of freedom: the sum of the hat values.

        For ``lda`` and ``qda``, the number of parameters in the differences between discriminants.
        """
        return self._state.edf

    @property
    def hatvalues(self) -> pd.Series:
        """The weight of each row in its own scores. For ``logistic``, at the final working weights."""
        self._state.require(Feature.HAT_VALUES)
        return self._state.source.collect().series(self._state.rule.hat, "hatvalues")

    def _kept_options(self, changes: Mapping[str, Any]) -> Mapping[str, Any]:
        if ARGUMENTS[self.method] != ARGUMENTS.get(str(changes.get("method", self.method))):
            return {}
        dropped = () if "|" in changes["formula"] else ARGUMENTS["ordinal"]  # these need a random term
        return {name: value for name, value in super()._kept_options(changes).items() if name not in dropped}

    def summary(self, **choice: Unpack[CovarianceArgs]) -> Summary:
        """The method's settings and estimates, the confusion matrix, and training and leave-one-out error.

        For ``logistic`` and ``ordinal``, the arguments choose the covariance, as in ``tidy``.
        """
        state = self._state
        covariance = CovarianceChoice(**choice)
        chosen = estimates_of(state, covariance) if covariance.is_given else None
        settings = [("Classes", listing(self.classes, 10)), ("Rows", str(self.nobs))]
        if state.source.why_no_summary:
            facts = Facts([("Method", state.method.name), *settings], "Classifier:")
            return self._summary(facts, *report.likelihood_blocks(state, chosen))
        how = " (one-step approximation)" if state.family.has_likelihood and not state.rule.refits else ""
        errors = [
            *report.leverage_lines(state),
            ("Training error", number(self.error_rate)),
            ("Leave-one-out error", number(self.loocv) + how),
            ("Brier score", number(self.brier)),
        ]
        counts = "parameters of the boundaries" if state.rule.hat is None else "trace of the hat matrix"
        lead = [f"Effective degrees of freedom: {degrees(self.edf)} ({counts})", *self._dropped_lines()]
        facts = Facts([*report.settings_of(state), *settings], "Classifier:")
        tables = *report.estimate_blocks(state, chosen), *self._confusion_blocks()
        return self._summary(facts, *tables, Facts(errors, "\n".join(lead)))

    def _confusion_blocks(self) -> list[Block]:
        if len(self._state.labels.classes) > LARGEST_TABLE:
            return []
        names = [str(label) for label in self.classes]
        cells = [[degrees(cell) for cell in row] for row in self.confusion_matrix().to_numpy().tolist()]
        kind = "Weighted confusion" if self._state.source.tally.weighted else "Confusion"
        return [TableBlock(f"{kind} matrix (actual down, predicted across):", names, cells, names)]

    def _notes(self) -> list[str]:
        return [*super()._notes(), *report.notes_on(self._state, lambda: self.update(method="lda")._state)]
