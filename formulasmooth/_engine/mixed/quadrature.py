"""Adaptive Gauss-Hermite quadrature over each group's effects, as a correction to Laplace's approximation.

The rule is centred on the conditional modes and scaled by the Cholesky factor of their covariance; see
Pinheiro and Chao (2006), "Efficient Laplacian and adaptive Gaussian quadrature algorithms for multilevel
generalized linear mixed models". The gradient is exact for any number of points, since it follows that centre
and that scale. In the shapes below there are n rows, m groups, k effects for each group, and q nodes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from typing import NamedTuple, cast

import numpy as np
from scipy.special import roots_hermitenorm

from formulasmooth._base import Matrix, Vector, blocks, cached, dot
from formulasmooth._engine.mixed.descent import Candidate, evaluated
from formulasmooth._engine.mixed.laplace import Conditional, LaplaceDeviance
from formulasmooth._engine.objective import ResponseRows
from formulasmooth._families import Density, Family
from formulasmooth._numerics import GroupColumns
from formulasmooth._terms import Layout

MOST_EFFECTS = 2  # the nodes are the points to the power of the effects
BLOCK = 2**14  # rows times nodes that are evaluated at once, to stay in cache
FARTHEST = 100.0  # a linear predictor this far above its mode has no likelihood, or as much as at infinity
TIED = 1e-8  # variances that differ by less than this share are equal
AXIS_POINTS = 25  # along one effect; enough for the size of Laplace's error where that is large


def is_integrable(layout: Layout) -> bool:
    """Whether the likelihood is a product of integrals that are small enough for quadrature."""
    return len(layout.shapes) == 1 and layout.shapes[0][1] <= MOST_EFFECTS


@cache
def hermite_rule(points: int, k: int) -> tuple[Matrix, Vector]:
    """The (q, k) nodes of the product rule, and the logarithms of its weights over the normal density."""
    nodes, weights = roots_hermitenorm(points)
    logs, grid = np.log(weights / weights.sum()) + nodes**2 / 2, list(product(range(points), repeat=k))
    return nodes[grid], logs[grid].sum(axis=1)


class Moments(NamedTuple):
    """Each group's integral as a multiple of Laplace's, and means over its effects' conditional distribution.

    x is a node, u the spherical effects there, and s the derivative of the group's log-likelihood in u.
    """

    ratio: Vector  # (m,)
    scores: Matrix  # (K, n): each row's, in its linear predictors
    residual: Matrix  # (m, k): u - s, which is zero at the mode
    residual_by_node: Matrix  # (m, k, k): (u - s) x'
    score_by_effect: Matrix  # (m, k, k): s u'


class Correction(NamedTuple):
    """What quadrature adds to Laplace's criterion and to its derivatives."""

    value: float
    slope: Matrix  # (k, k): L' D, where D is the derivative in the root L of the covariance
    row_slopes: Matrix  # (K, n): in each row's linear predictors


@dataclass(frozen=True, eq=False)
class Integrands:
    """The joint density of each group's responses and spherical effects, as a function of those effects."""

    rows: ResponseRows
    mode: Conditional  # on those rows
    loadings: GroupColumns  # the derivative of eta in the spherical effects
    modes: Matrix  # (m, k)

    @cached
    def information(self) -> Matrix:
        """The (m, k, k) information of the spherical effects in the determinant, without the penalty."""
        return self.loadings.squares(self.mode.weights)

    @cached
    def spread(self) -> Matrix:
        """The (m, k, k) lower Cholesky factors of the conditional covariances."""
        return np.linalg.cholesky(np.linalg.inv(self.information + np.eye(self.loadings.width)))

    def _copies(self, count: int) -> GroupColumns:
        """The loadings with a copy of every row and group for each of some nodes."""
        codes, levels, values = self.loadings
        assert values is not None
        shifted = codes + levels * np.arange(count)[:, None]
        return GroupColumns(shifted.ravel(), levels * count, np.tile(values.T, count).T)

    def _moved(self, change: Matrix) -> tuple[Matrix, Matrix]:
        """The (q, n) rises in deviance and the (K, q, n) scores, after changes in the first predictor."""
        rows, (first, *others), (q, n) = self.rows, self.mode.eta, change.shape
        first = first + np.minimum(change, FARTHEST * rows.linear[0].unit)
        y, log, scores = np.tile(rows.y, q), np.empty(q * n), np.empty((len(self.mode.eta), q * n))
        eta = [first.ravel(), *(at if len(at) == 1 else np.tile(at, q) for at in others)]
        for part in blocks(q * n, BLOCK):  # one node alone may have too many rows for the cache
            own = [at if len(at) == 1 else at[part] for at in eta]
            if isinstance(rows.family, Family) and rows.family.is_exponential:  # it need not find a curvature
                scores[0, part], _, deviances = rows.family.working(y[part], own[0])
                log[part] = deviances / -2
            else:
                log[part], scores[:, part], _ = rows.family.density(y[part], own)
        prior = 1 if rows.weights is None else rows.weights
        return 2 * (self.mode.density.log - prior * log.reshape(q, n)), prior * scores.reshape(-1, q, n)

    def _at_nodes(self, points: int) -> Iterator[tuple[Matrix, ...]]:
        """For each block of nodes: x, u, s, each group's weight, and each row's scores."""
        (nodes, logs), (m, k) = hermite_rule(points, self.loadings.width), self.modes.shape
        n, copies = len(self.rows.y), self.loadings
        for part in blocks(len(nodes), max(1, BLOCK // n)):
            q = len(x := nodes[part])
            copies = copies if copies.levels == q * m else self._copies(q)
            away = (x @ self.spread.reshape(m * k, k).T).reshape(q, m, k)
            rises, scores = self._moved(copies.times(away.reshape(-1, k)).reshape(q, n))
            u = self.modes + away
            rise = np.bincount(copies.codes, rises.ravel(), q * m).reshape(q, m)
            rise += np.einsum("qmk,qmk->qm", away, u + self.modes)
            s = copies.sums(scores[0].ravel()).reshape(q, m, k)
            yield x, u, s, np.exp(logs[part, None] - rise / 2), scores

    def moments(self, points: int) -> Moments:
        """The density is greatest at the mode, so the weights can be summed with no risk of overflow."""
        (m, k), codes = self.modes.shape, self.loadings.codes
        ratio, residual, by_node, by_effect = np.zeros(m), np.zeros((m, k)), *np.zeros((2, m, k, k))
        scores = np.zeros(self.mode.density.score.shape)
        for x, u, s, weights, row_scores in self._at_nodes(points):
            weighted = weights[:, :, None] * (u - s)
            ratio += weights.sum(axis=0)
            residual += weighted.sum(axis=0)
            by_node += np.tensordot(weighted, x, (0, 0))
            by_effect += np.einsum("qma,qmb->mab", weights[:, :, None] * s, u)
            scores += np.einsum("qn,kqn->kn", weights.take(codes, axis=1), row_scores)
        by_node, by_effect = by_node / ratio[:, None, None], by_effect / ratio[:, None, None]
        return Moments(ratio, scores / ratio[codes], residual / ratio[:, None], by_node, by_effect)

    def correction(self, points: int, counts: Vector) -> Correction:
        """The sum over the groups, each of which counts so many times."""
        loadings, modes, spread = self.loadings, self.modes, self.spread
        means, at_mode = self.moments(points), self.mode.density

        # The nodes move with the information, by way of their spread, and with the modes.
        in_information = -2 * spread @ _through_cholesky(spread.mT @ means.residual_by_node) @ spread.mT
        effects = range(loadings.width)
        in_weights = sum(loadings.weighted(a, loadings.times(in_information[:, a])) for a in effects)
        in_eta, curvatures = in_weights * self.mode.weight_slopes, at_mode.information[0]
        in_modes = 2 * means.residual + loadings.sums(in_eta[0])
        observed = loadings.squares(curvatures[0]) + np.eye(loadings.width)
        adjoint = cast(Matrix, np.linalg.solve(observed, in_modes[:, :, None])[:, :, 0])

        in_root = _outer(adjoint - 2 * means.residual + 2 * modes, modes) + _outer(modes, adjoint)
        in_root += 2 * (self.information @ in_information - means.score_by_effect)
        row_slopes = in_eta - curvatures * loadings.times(adjoint) - 2 * (means.scores - at_mode.score)
        value, slope = -2 * dot(counts, np.log(means.ratio)), np.tensordot(counts, in_root, 1)
        return Correction(value, slope, counts[loadings.codes] * row_slopes)


def _outer(left: Matrix, right: Matrix) -> Matrix:
    return left[:, :, None] * right[:, None, :]


def _through_cholesky(derivative: Matrix) -> Matrix:
    """``L' G L`` from ``L' D``, where D is a derivative in the lower triangle L, and G that in ``L L'``."""
    return (np.tril(derivative) + np.tril(derivative, -1).mT) / 2


def _through_axes(derivative: Matrix, variances: Vector) -> Matrix:
    """The same, where the columns of L are the principal axes of ``L L'``, which turn as it changes.

    Axes of equal variance have no direction of their own, and are held still.
    """
    gaps = variances - variances[:, None]
    shares = np.divide(variances, gaps, out=np.full(gaps.shape, 0.5), where=np.abs(gaps) > TIED * variances)
    return (shares * derivative + (shares * derivative).T) / 2


def loaded(group: GroupColumns, root: Matrix) -> GroupColumns:
    """The columns of the spherical effects, whose covariance has this root."""
    values = np.ones((len(group.codes), 1)) if group.values is None else group.values
    return group._replace(values=(root.T @ values.T).T)


def log_ratios(integrands: Integrands, points: int) -> Vector:
    """The logarithm of each group's integral by this rule, less that of Laplace's."""
    with np.errstate(all="ignore"):
        return np.log(integrands.moments(points).ratio)


def corrected(
    criterion: LaplaceDeviance, point: Candidate, points: int, counts: Vector | None = None
) -> Candidate:
    """Laplace's evaluation, corrected by quadrature. ``counts`` says how many groups each one stands for."""
    layout, (group,), mode = criterion.layout, criterion.columns.groups, point.solution
    (modes,), observations, sampled = mode.spherical, criterion.rows, mode
    if counts is None:
        counts = np.ones(group.levels)
    else:
        rows, kept = np.flatnonzero((counts > 0)[group.codes]), np.flatnonzero(counts)
        group = group.take(rows)
        group = group._replace(codes=np.searchsorted(kept, group.codes), levels=len(kept))
        modes, counts, observations = modes[kept], counts[kept], observations.take(rows)
        sampled = mode._replace(
            eta=[at if len(at) == 1 else at[rows] for at in mode.eta],
            density=Density(*(part[..., rows] for part in mode.density)),
            weights=mode.weights[rows],
            weight_slopes=mode.weight_slopes[:, rows],
        )
    (root,) = layout.scales(point.components)
    own = Integrands(observations, sampled, loaded(group, root), modes)
    with np.errstate(all="ignore"):  # a node far in a tail has no weight
        more = own.correction(points, counts)
    changes = layout.by_term([_through_axes(more.slope, np.square(root).sum(axis=0))])
    slopes = [old + change for old, change in zip(point.slopes, changes, strict=True)]
    extra_slopes = point.extra_slopes + observations.totals(more.row_slopes)
    value, solution = point.value + more.value, mode._replace(penalty=mode.penalty + more.value)
    return replace(point, value=value, slopes=slopes, extra_slopes=extra_slopes, solution=solution)


@dataclass(frozen=True, eq=False)
class QuadratureDeviance(LaplaceDeviance):
    """The deviance by a rule with ``points`` along each effect."""

    def at(
        self, roots: Sequence[Matrix], extras: Vector, near: Candidate | None, rough: bool = False
    ) -> Candidate | None:
        try:
            point = super().at(roots, extras, near, rough)
            point = point and corrected(self, point, self.points)
        except np.linalg.LinAlgError:
            return None
        return point if point and np.isfinite([point.value, *point.gradient]).all() else None


def with_points(criterion: LaplaceDeviance, points: int) -> LaplaceDeviance:
    """The same model's deviance by another rule. One point is Laplace's approximation."""
    kind = LaplaceDeviance if points == 1 else QuadratureDeviance
    return kind(criterion.layout, criterion.rows, criterion.lme4, points)


def approximation_error(criterion: LaplaceDeviance, point: Candidate) -> float:
    """Roughly what the exact deviance adds to this evaluation.

    A finer rule says so if there is one. Otherwise each effect is integrated with all others at their modes.
    """
    if is_integrable(criterion.layout):
        points = max(2 * criterion.points, AXIS_POINTS // criterion.layout.shapes[0][1])
        finer = evaluated(with_points(criterion, points), point)
        return finer.value - point.value if finer else np.inf
    mode: Conditional = point.solution
    scales, total = criterion.layout.scales(point.components), 0.0
    for group, scale, own in zip(criterion.columns.groups, scales, mode.spherical, strict=True):
        for axis, modes in zip(scale.T, own.T, strict=True):
            along = Integrands(criterion.rows, mode, loaded(group, axis[:, None]), modes[:, None])
            total -= 2 * float(log_ratios(along, AXIS_POINTS).sum())
    return total
