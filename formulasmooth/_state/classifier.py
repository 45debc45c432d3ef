"""The predictor and the state of a classifier."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, cast

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from formulasmooth._base import Deferred, Matrix, Points, Positions, Vector, cached, listing, warn
from formulasmooth._engine import Submatrix
from formulasmooth._formula import Design, DesignRows, ModelFrame, Table, Term
from formulasmooth._numerics import each_block, unshift
from formulasmooth._smoothing import LeastSquares, Smoother, Submodels, linear_values
from formulasmooth._smoothing.basis import Relations, squared_lengths
from formulasmooth._smoothing.classes import Rule, harden, log_probabilities, positive_shares
from formulasmooth._state.additive import basis_rates
from formulasmooth._state.fit import FitState
from formulasmooth._state.labels import Labels
from formulasmooth._state.mixed import MixedPredictor, require_seen
from formulasmooth._state.normal import project
from formulasmooth._state.prediction import require_random_effects
from formulasmooth._state.predictor import Coefficients, Predictor, coordinates_of
from formulasmooth._state.random_columns import with_new_levels
from formulasmooth._state.reliability import warn_if_undetermined
from formulasmooth._state.source import InMemory, in_place
from formulasmooth._terms import BasisPoints, PenalisedTerm

ClassLink = Literal["logit", "cumulative logit", "log", "identity"]


@dataclass(frozen=True, eq=False)
class ClassPredictor(Predictor):
    """It gives each class a score, and the highest wins."""

    labels: Labels = field()
    link = "log"  # as ``LinearClasses`` defines it

    def scores(self, at: Points) -> Matrix:
        """The scores at these points, unless they come from linear predictors."""
        raise NotImplementedError

    def scores_of(self, rows: DesignRows) -> Matrix:
        """The scores of these rows, with any random effects unless the rows are the population's."""
        return self.scores(self.points(rows))

    def probabilities(self, scores: Matrix) -> Matrix:
        """The class probabilities. They rank the classes as the scores do."""
        return positive_shares(scores) if self.link == "identity" else softmax(scores, axis=1)

    def scores_from(self, eta: Matrix) -> Matrix:
        """The scores at these values of the linear predictors."""
        if self.link == "cumulative logit":
            return log_probabilities(eta)
        return np.pad(eta, ((0, 0), (1, 0))) if self.link == "logit" else eta

    def values(self, eta: Matrix) -> Matrix:
        """The probabilities there. With this and the next two methods, it serves as a ``Quantity`` does."""
        return self.probabilities(self.scores_from(eta))

    def units(self, eta: Matrix) -> float:
        return 1.0

    def jacobian(self, eta: Matrix) -> Matrix:
        """The derivative of each probability in each linear predictor, of shape (points, classes, K)."""
        if self.link == "cumulative logit":  # A probability is the difference of two cumulative ones.
            signs = -np.diff(np.eye(eta.shape[1] + 1), axis=0).T
            return signs * (expit(eta) * expit(-eta))[:, None]
        rates = p = self.values(eta)
        if self.link == "identity":
            total = np.maximum(eta, 0).sum(axis=1, keepdims=True)
            rates = (eta > 0) / np.where(total > 0, total, 1)
        return ((np.eye(p.shape[1]) - p[:, :, None]) * rates[:, None])[:, :, -eta.shape[1] :]

    def probe(self, rows: DesignRows) -> list[Matrix]:
        return [self.probabilities(self.scores_of(rows))]

    def table_rows(self) -> dict[str, str | float]:
        return {"Classes": listing(self.labels.classes.tolist(), 10)}


@dataclass(frozen=True, eq=False)
class LocalClasses(ClassPredictor):
    """A local smoother of the classes' indicators."""

    smoother: Smoother
    indicators: Matrix
    link = "identity"
    holds_rows = True

    def points(self, rows: DesignRows) -> Points:
        return coordinates_of(rows)

    def scores(self, at: Points) -> Matrix:
        return self.smoother.apply(self.indicators, at)


@dataclass(frozen=True, eq=False)
class QuadraticClasses(ClassPredictor):
    """Each class has a normal distribution of the ``kept`` columns, less their shift."""

    kept: Positions
    shift: Vector
    means: Matrix  # a row per class
    roots: list[Matrix]  # of each class's inverse covariance
    log_priors: Vector

    def scores(self, at: Points) -> Matrix:
        x, parts = Submatrix(at, self.shift, self.kept), list(zip(self.means, self.roots, strict=True))
        constants = self.log_priors + [np.log(np.abs(root.diagonal())).sum() for root in self.roots]

        def of_block(rows: slice) -> Matrix:
            block = x[rows]
            return np.column_stack([squared_lengths(block - mean, root) for mean, root in parts])

        return constants - np.vstack([np.empty((0, len(parts))), *each_block(of_block, x.shape)]) / 2


@dataclass(frozen=True, eq=False)
class LinearClasses(ClassPredictor):
    """K linear predictors of the model matrix: ``(points - shift) @ estimates + constants``.

    With the link ``"logit"`` they are the log odds of each later class against the first, and with
    ``"cumulative logit"`` those of each class or a lower one. With ``"log"`` they are every class's log
    probability up to a constant, and with ``"identity"`` the regressions of the indicators.
    """

    link: ClassLink = field()
    shift: Vector
    estimates: Matrix  # of shape (columns, K)
    constants: Vector | float = 0.0
    relations: Relations | None = None
    coefficients: Coefficients | None = None  # as they are reported, if a likelihood has a maximum
    # A root of their covariance, with a row for each entry of ``estimates.T.ravel()``.
    covariance: Deferred[Matrix] | None = None
    has_maximum: bool = True
    terms: Sequence[PenalisedTerm] = ()  # the smooths, whose columns follow those of the model matrix
    mixed: MixedPredictor | None = None  # of the log odds of a higher class, if that has random terms

    @property
    def separated(self) -> bool:
        return not self.has_maximum

    @property
    def root(self) -> Matrix:
        """The root of the covariance, which is NaN if there is none."""
        return self.covariance.value if self.covariance else np.full((self.estimates.size, 1), np.nan)

    @property
    def sign(self) -> int:
        """That with which the log odds of a higher class enter the linear predictors."""
        return -1 if self.link == "cumulative logit" else 1

    def points(self, rows: DesignRows) -> Points:
        return BasisPoints.at(rows, self.terms) if self.terms else rows

    def scores_of(self, rows: DesignRows) -> Matrix:
        return self.scores_from(self.linear_predictors(rows))

    def linear_predictors(self, rows: DesignRows) -> Matrix:
        """Their shape is (rows, K)."""
        eta = linear_values(self.points(rows), self.shift, self.estimates)[0] + self.constants
        if self.mixed and not rows.population:
            eta += self.sign * self.mixed.grouped_part(self.mixed.basis.groups(rows))[:, None]
        return eta

    def standard_errors(self, rows: DesignRows) -> Matrix:
        """Those of the probabilities, by the delta method. They allow for the error in any random effects."""
        points, slopes = self.points(rows), self.jacobian(self.linear_predictors(rows))
        roots = self.root.reshape(slopes.shape[2], len(self.shift), -1)
        mixed = None if rows.population else self.mixed
        groups = mixed and mixed.basis.groups(rows)

        def of_block(at: slice) -> Matrix:
            spreads, within = ((points[at] - self.shift) @ roots).transpose(1, 0, 2), 0.0
            if mixed and groups:
                own = groups.take(at)
                spreads = spreads + self.sign * (own.sparse() @ mixed.dense_effect_root)[:, None]
                within = mixed.elimination.unit_variances(own)[:, None] * slopes[at].sum(axis=2) ** 2
            return np.sqrt(np.square(slopes[at] @ spreads).sum(axis=2) + within)

        return np.vstack([slopes[:0, :, 0], *each_block(of_block, (len(rows), len(self.root)))])

    def basis_terms(self, design: Design) -> list[Term]:
        return super().basis_terms(design) or list(design.terms)

    def basis_rates(self, rows: DesignRows, rates: Mapping[str, Any]) -> Callable[[Any], Matrix] | None:
        return basis_rates(BasisPoints.at(rows, self.terms), rates) if self.terms else None

    def table_rows(self) -> dict[str, str | float]:
        return super().table_rows() | (self.mixed.table_rows() if self.mixed else {})

    def reported(self, root: Matrix) -> Matrix:
        """From a root of the covariance of the estimates, one of the reported coefficients'."""
        return reported_rows(self.link, self.shift, root)


def probability_limits(p: Matrix, half: Matrix) -> tuple[Matrix, Matrix]:
    """Limits for each row's probabilities. They are made on the logit scale, and so stay between 0 and 1."""
    rest = p @ (1 - np.eye(p.shape[1]))  # 1 - p would round a near certainty
    with np.errstate(divide="ignore", invalid="ignore"):
        centre, reach = np.log(p / rest), half / (p * rest)
        return expit(centre - reach), expit(centre + reach)


def reported_rows(link: ClassLink, shift: Vector, matrix: Matrix) -> Matrix:
    """A row for each reported coefficient, from one for each estimate of each linear predictor in turn.

    The cumulative logits share their slopes, which are reported with the other sign, before the cut-points.
    """
    parts = [unshift(part, shift) for part in np.split(matrix, len(matrix) // len(shift))]
    return np.vstack([-parts[0][1:], *(part[:1] for part in parts)] if link == "cumulative logit" else parts)


@dataclass(frozen=True, eq=False)
class ClassWorkings:
    """A classifier on its own rows."""

    source: InMemory
    rule: Rule
    own: Any = None  # the search for any variances, if they maximise the likelihood

    @property
    def basis(self) -> LeastSquares:
        """For a likelihood, least squares on the same columns, which has found those that are aliased."""
        own = getattr(self.rule, "smoother", None)
        return own or project(self.source.frame, np.empty((self.source.n, 0)))

    @property
    def hat(self) -> Vector | None:
        return self.rule.hat

    def reduce(self, work: Callable[..., Any], merge: Callable[[Any], Any], **arguments: Any) -> Any:
        """``Workings.reduce``. The rows are in memory, so these are the workings of the only partition."""
        return self.source.reduce(lambda _, *given: work(self, *given), merge, **arguments)

    def submodels(self, frame: ModelFrame | None) -> Submodels:
        """For a likelihood, the models made of its own columns, or of another frame's on the same rows."""
        return cast(Any, self.rule).submodels((frame or self.source.frame).rows)


@dataclass(frozen=True, eq=False)
class ClassifierState(FitState[ClassWorkings]):
    """A rule that gives each class a score. Matrices have a row per point and a column per class."""

    predictor: ClassPredictor

    @property
    def labels(self) -> Labels:
        return self.predictor.labels

    @property
    def rule(self) -> Any:
        return self.workings.rule

    @cached
    def codes(self) -> Positions:
        """The class of each row."""
        return self.labels.values.searchsorted(self.frame.y)

    @cached
    def own_scores(self) -> Matrix:
        """The scores of the fit's own rows."""
        rows, scores = self.frame.rows, self.rule.scores()
        return self._watched(rows, self.predictor.scores_of(rows) if scores is None else scores)

    @cached
    def left_out(self) -> Positions:
        """The class of each row when it is left out, or -1 if the others cannot classify it."""
        return harden(self.predictor.probabilities(self.rule.left_out()))

    def scores_at(self, rows: DesignRows) -> Matrix:
        """The scores of complete new rows."""
        warn_if_undetermined(self.predictor, rows, rows if self.design.smooths else self.points(rows))
        return self._watched(rows, self.predictor.scores_of(rows))

    def _watched(self, rows: DesignRows, scores: Matrix) -> Matrix:
        if (missing := np.isnan(scores[:, 0])).any():
            warn(f"There is no class for rows {listing(rows.index[missing])}: {self.method.no_data}")
        return scores

    def predicted_rows(self, new: Any, random: bool = True, new_levels: bool = False) -> DesignRows:
        """The complete rows that the arguments of ``predict`` ask for."""
        require_random_effects(self, random, new_levels)
        if new is None:
            return self.frame.rows if random else replace(self.frame.rows, population=True)
        if random and new_levels:
            return with_new_levels(self.design, Table.of(new))
        rows = self.design.evaluate(new, groups=random)
        if random and self.design.random:
            require_seen(self, rows)
        return rows

    def scores(self, new: Any, random: bool, new_levels: bool = False) -> tuple[Matrix, pd.Index]:
        """The scores of new data, NaN where a row is incomplete, and the labels of those rows."""
        rows = self.predicted_rows(new, random, new_levels)
        if new is None:
            return self.own_scores if random else self.scores_at(rows), rows.index
        return in_place(rows, self.scores_at(rows)), rows.input_index

    def probabilities(self, new: Any = None) -> Matrix:
        """The probabilities of the classes at the fit's own rows, or the population's at new data."""
        random = new is None or not self.design.has_random_effects
        return self.predictor.probabilities(self.scores(new, random)[0])

    def redrawn(self, rng: np.random.Generator) -> Matrix:
        """The probabilities at the fit's own rows, under a new draw of any random effects."""
        if not self.design.has_random_effects:
            return self.probabilities()
        return self.predictor.probabilities(self.rule.redrawn(rng))
