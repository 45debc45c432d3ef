"""The result of ``classify``."""

from contextlib import suppress
from typing import Any, Self

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Matrix, Positions, Vector
from formulasmooth._base.errors import Error, listing, proportion, warn
from formulasmooth._formula import DesignRows
from formulasmooth._report.blocks import Block, Facts, TableBlock
from formulasmooth._report.numbers import counted, degrees, number
from formulasmooth._report.summary import Summary
from formulasmooth._results.classifier_methods import MethodMembers
from formulasmooth._results.fit import cached
from formulasmooth._results.prediction import in_place
from formulasmooth._smoothing.classes import harden, indicators

LARGEST_TABLE = 20  # classes; a summary leaves out a larger confusion matrix
MASKED = 0.5  # a class is masked if least squares gets right under this share of the rows that lda does


class ClassifierFit(MethodMembers):
    """A fitted classifier. Probabilities come first, and ``predict`` hardens them into labels."""

    def _checked(self) -> Self:
        self._warn_if_missing(self._frame.rows, self._own_scores)
        return self

    @cached
    def _own_scores(self) -> Matrix:
        return self._rule.scores()

    @cached
    def _probabilities(self) -> Matrix:
        return self._rule.probabilities(self._own_scores)

    @cached
    def _left_out(self) -> Positions:
        return harden(self._rule.probabilities(self._rule.left_out()))

    def _warn_if_missing(self, rows: DesignRows, scores: Matrix) -> None:
        if (missing := np.isnan(scores[:, 0])).any():
            warn(f"There is no class for rows {listing(rows.index[missing])}: {self._method.no_data}")

    def _scores(self, new: Any) -> tuple[Matrix, pd.Index]:
        if new is None:
            return self._own_scores, self._frame.rows.index
        rows = self._frame.design.evaluate(new)
        return in_place(rows, self._scores_at(rows)), rows.input_index

    def _scores_at(self, rows: DesignRows) -> Matrix:
        scores = self._rule.scores(self._points(rows))
        self._warn_if_missing(rows, scores)
        return scores

    def _harden(self, scores: Matrix, threshold: float | None) -> Positions:
        if threshold is not None and len(self._labels.classes) > 2:
            raise Error(
                f"threshold= needs two classes, and there are {len(self._labels.classes)}. "
                "Compare the columns of predict_proba() instead."
            )
        return harden(
            self._rule.probabilities(scores),
            None if threshold is None else proportion("threshold", threshold),
        )

    def _error_rate(self, chosen: Positions) -> float:
        return float(np.average(chosen != self._labels.codes, weights=self._frame.weights))

    @property
    def classes(self) -> pd.Index:
        """The classes in order: a categorical's own, and otherwise sorted."""
        return self._labels.index()

    def predict_proba(self, new: Any = None) -> pd.DataFrame:
        """The probability of each class. R: ``predict(fit, new)$posterior``, or ``type="probs"``.

        Parameters
        ----------
        new : DataFrame, optional
            The predictors. By default, the rows of the fit.

        Returns
        -------
        DataFrame
            A column per class, on the index of ``new``. Each row lies in [0, 1] and sums to 1, or is NaN
            where a predictor is missing. A smoother's negative scores become 0 and the rest are rescaled.

        Examples
        --------
        >>> fit = fs.classify("Species ~ Petal.Width", fs.datasets.load("iris"), method="lda")
        >>> fit.predict_proba({"Petal.Width": [1.6]}).round(2)
           setosa  versicolor  virginica
        0     0.0        0.78       0.22
        """
        scores, index = self._scores(new)
        return pd.DataFrame(self._rule.probabilities(scores), index=index.copy(), columns=self.classes)

    def predict_scores(self, new: Any = None) -> pd.DataFrame:
        """The raw scores behind ``predict_proba``, with a column per class.

        For a smoother they are the regressions of the class indicators, which may leave [0, 1]. For
        ``logistic`` they are log odds against the first class, and for ``lda`` and ``qda`` the discriminants.
        """
        scores, index = self._scores(new)
        return pd.DataFrame(scores, index=index.copy(), columns=self.classes, copy=True)

    def predict(self, new: Any = None, *, threshold: float | None = None) -> pd.Series:
        """The likeliest class of each row. A tie goes to the class that is first in ``classes``.

        Parameters
        ----------
        new : DataFrame, optional
            The predictors. By default, the rows of the fit.
        threshold : float, optional
            With two classes, choose the second where its probability is above this, and not above 0.5.

        Returns
        -------
        Series
            Labels of the response's own type, on the index of ``new``, missing where a predictor is.

        Examples
        --------
        >>> fit = fs.classify("am ~ wt", fs.datasets.load("mtcars"), method="logistic")
        >>> fit.predict({"wt": [2.5, 3.2]}).tolist(), fit.predict({"wt": [3.2]}, threshold=0.2).tolist()
        ([1, 0], [1])
        """
        scores, index = self._scores(new)
        return self._labels.decode(self._harden(scores, threshold), index, "predicted")

    @property
    def fitted(self) -> pd.Series:
        """The predicted class of each row of the fit."""
        return self.predict().rename("fitted")

    def confusion_matrix(self, new: Any = None, *, threshold: float | None = None) -> pd.DataFrame:
        """Counts of rows by actual class (down) and predicted class (across).

        Parameters
        ----------
        new : DataFrame, optional
            Rows with the response and the predictors. By default the rows of the fit, which count by weight.
        threshold : float, optional
            As for ``predict``.
        """
        if new is None:
            actual, scores = self._labels.codes, self._own_scores
        else:
            rows = self._frame.design.evaluate(new, response=True)
            actual, scores = self._labels.encode(rows), self._scores_at(rows)
        chosen, count = self._harden(scores, threshold), len(self._labels.classes)
        known = chosen >= 0
        weights = self._frame.weights[known] if new is None and self._frame.weighted else None
        cells = np.bincount((actual * count + chosen)[known], weights, count**2).reshape(count, count)
        return pd.DataFrame(
            cells, index=self._labels.index("actual"), columns=self._labels.index("predicted")
        )

    @cached
    def error_rate(self) -> float:
        """The weighted share of the fit's own rows that it gets wrong."""
        return self._error_rate(harden(self._probabilities))

    @cached
    def loocv(self) -> float:
        """The error rate when each observation is classified by the fit without it.

        Weights that are whole numbers count observations. With other weights, a row is left out whole.
        The tuning value and the priors are held. A row that the others cannot classify counts as wrong.
        ``logistic`` takes one Newton step for each row and refits for every row that this leaves in doubt.
        On large data it does not refit, and the summary then says so.
        """
        return self._error_rate(self._left_out)

    @cached
    def brier(self) -> float:
        """The training Brier score: the mean squared distance from probabilities to class indicators."""
        misses = self._probabilities - indicators(self._labels.codes, len(self._labels.classes))
        return float(np.average(np.square(misses).sum(axis=1), weights=self._frame.weights))

    def glance(self) -> pd.DataFrame:
        """The model's numbers as one row, labelled by the call. R: ``broom::glance``."""
        numbers = {name: [getattr(self, name)] for name in ("nobs", "edf", "error_rate", "loocv", "brier")}
        return pd.DataFrame(numbers, index=pd.Index([str(self._call)], name="model"))

    def augment(self) -> pd.DataFrame:
        """Every input row with its class, its leave-one-out class and a ``prob_`` column for each class.

        They are missing where the row was dropped. A name that the data already uses gets a leading dot.
        """
        rows, out = self._frame.rows, self._call.table.to_pandas()
        results: dict[str, Any] = {}
        for name, chosen in (("fitted", harden(self._probabilities)), ("loo_fitted", self._left_out)):
            codes = np.nan_to_num(in_place(rows, chosen.astype(float)), nan=-1).astype(np.intp)
            results[name] = self._labels.decode(codes, out.index, name).array
        for label, column in zip(self.classes, in_place(rows, self._probabilities).T, strict=True):
            results[f"prob_{label}"] = column.copy()
        for name, values in results.items():
            while name in out.columns:
                name = f".{name}"
            out[name] = values
        return out

    def summary(self) -> Summary:
        """The method's settings, the confusion matrix, training and leave-one-out error, and edf."""
        errors = [
            ("Training error", number(self.error_rate)),
            ("Leave-one-out error", number(self.loocv) + " (one-step approximation)" * self._approximate),
            ("Brier score", number(self.brier)),
        ]
        counts = "trace of the hat matrix" if self._rule.hat is not None else "parameters of the boundaries"
        lead = [f"Effective degrees of freedom: {degrees(self.edf)} ({counts})", *self._dropped_lines()]
        settings = [*self._settings(), ("Classes", listing(self.classes, 10)), ("Rows", str(self.nobs))]
        return self._summary(
            Facts(settings, "Classifier:"), *self._confusion_blocks(), Facts(errors, "\n".join(lead))
        )

    def _confusion_blocks(self) -> list[Block]:
        if len(self._labels.classes) > LARGEST_TABLE:
            return []
        names = [str(label) for label in self.classes]
        cells = [[degrees(cell) for cell in row] for row in self.confusion_matrix().to_numpy().tolist()]
        kind = "Weighted confusion" if self._frame.weighted else "Confusion"
        return [TableBlock(f"{kind} matrix (actual down, predicted across):", names, cells, names)]

    def _recall(self) -> Vector:
        """The weighted share of each class's own rows that the fit gets right."""
        codes, weights = self._labels.codes, self._frame.weights
        right = harden(self._probabilities) == codes
        return np.bincount(codes, weights * right) / np.bincount(codes, weights)

    def _masking_notes(self) -> list[str]:
        """Masking is described in The Elements of Statistical Learning, section 4.2."""
        if self.method != "lm" or len(self.classes) < 3 or (found := self._recall()).min() >= MASKED:
            return []
        masked = found == 0
        with suppress(Error):  # if lda refuses these data, there is nothing to compare with
            masked = found < MASKED * self.update(method="lda")._recall()
        if not masked.any():
            return []
        shares = [f"{c} ({s:.0%} correct)" for c, s in zip(self.classes[masked], found[masked], strict=True)]
        return [
            f"{'Class' if len(shares) == 1 else 'Each of the classes'} {listing(shares)} is masked: another "
            "class scores higher on most of its rows. Least squares does this to a class that lies between "
            'others, and method="lda" and "logistic" do not.'
        ]

    def _notes(self) -> list[str]:
        notes = [*super()._notes(), *self._masking_notes()]
        if stranded := int((self._left_out < 0).sum()):
            notes.append(
                f"Leave-one-out error counts {counted(stranded, 'row')} as wrong that the others cannot "
                "classify."
            )
        return notes
