"""The degrees of freedom and the tests of the smooths of a fit whose groups are eliminated."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.special import chdtrc, fdtrc

from formulasmooth._base import Matrix, Positions, Vector, cached, require_memory
from formulasmooth._engine import PenalisedFit, Summed
from formulasmooth._engine.mixed.fitting import choices_of
from formulasmooth._engine.mixed.marginal import VARIANCE_STEP, degrees_of_freedom, widened
from formulasmooth._engine.objective import group_products, information_times
from formulasmooth._models.gam.criterion import Point
from formulasmooth._models.gam.inference import Inference, SmoothTest, root_slope, tail
from formulasmooth._models.gam.variances import PenalisedModel
from formulasmooth._models.joint import JointModel, Maximum
from formulasmooth._numerics import REDUNDANT, CoupledProducts, by_factor, column_norms, gram_triangle
from formulasmooth._numerics.group_columns import DENSE_COPIES, spans_of, split

FEW_WEIGHTS, MOST_WEIGHTS = 300, 2000  # eigenvalues that take no time, and that take about a second
PROBES = 16  # random signs, from which the first two moments of more eigenvalues come to about 0.1%
SMALLEST_WEIGHT = 1e-9  # of the largest; a smaller eigenvalue of these products is rounding error
NEGLIGIBLE = 1e-16  # a summary prints no smaller p-value
Product = Callable[[Matrix], Matrix]


@dataclass(frozen=True, eq=False)
class GroupedInference(Inference):
    """The groups' spherical effects precede the axes. No block of their information is ever dense."""

    searched: PenalisedModel
    fit: PenalisedFit  # with the information that the covariance uses, and without the family's constants
    weights: Callable[[], Vector]  # each row's information about the mean

    @classmethod
    def of(
        cls, searched: PenalisedModel, optimum: Point, fit: PenalisedFit, weights: Callable[[], Vector]
    ) -> Self:
        model, (q, m), (deviance, score, information, link, products) = searched.model, fit.sizes, fit.sums
        sums = Summed(deviance, score[: q + m], information[:m, :m], link[:, :m], products)
        fit, axes = replace(fit, coefficients=fit.coefficients[: q + m], sums=sums), model.penalties.axes
        sizes = np.where(axes.any(axis=1), column_norms(axes.T), 1)
        x = gram_triangle(sums.information) @ np.linalg.pinv(axes / sizes[:, None]) / sizes
        given = model.terms, model.penalties, model.source.call.options.get("select", False), searched.method
        return cls(*given, optimum, x, fit.covariance_root(), fit.coefficients[q:], searched, fit, weights)

    def maximum(self, fit: PenalisedFit, scale: float = 1.0) -> Maximum:
        """All that the search found. ``fit`` is the one whose information gives the covariance."""
        searched, found = self.searched, self.optimum
        # The layout takes the scales that were found for the eliminated smooths.
        layout = replace(searched.layout, given=searched.criterion(found.logs).layout.given)
        basis, rows = searched.basis and replace(searched.basis, layout=layout), searched.rows
        components, statistics = found.fitted.components[: len(layout.terms)], self.statistics(scale)
        return Maximum(fit, rows or searched.model.rows, statistics, basis, components, self.edf.tolist())

    def statistics(self, scale: float = 1.0) -> dict[str, Any]:
        searched, found = self.searched, self.optimum.fitted
        choices = choices_of(found) | {
            "log_penalties": self.optimum.logs,
            "coefficients": found.solution.fit.estimates,
            "dense_terms": searched.basis and self.terms,
        }
        out = super().statistics(scale) | {"score": searched.score(self.optimum), "choices": choices}
        if searched.model.family.is_joint:  # its dispersion is in the likelihood
            out["spent_df"] = lambda _: self.spent_df(1.0)
            out["smooth_tests"] = lambda _: self.smooth_tests(1.0, math.inf)
        return out | {"converged": True}

    @cached
    def _factors(self) -> dict[int, int]:
        """For the position of each eliminated smooth, its factor."""
        return {self.penalties.each[i].term: factor for i, (factor, _) in self.searched.factors.items()}

    def _edf_of(self, fit: PenalisedFit) -> Vector:
        of_factors, of_axes = degrees_of_freedom(fit)
        owners = np.full(len(of_factors), -1)
        owners[list(self._factors.values())] = list(self._factors)
        np.add.at(out := self._by_term(of_axes), owners, of_factors)
        return out

    @cached
    def edf(self) -> Vector:
        return self._edf_of(self.fit)

    @cached
    def excess(self) -> Vector:
        """It is the rate at which the edf grows with the logarithm of all the variances."""
        up, down = (self._edf_of(widened(self.fit, log)) for log in (VARIANCE_STEP, -VARIANCE_STEP))
        return (up - down) / (2 * VARIANCE_STEP)

    @cached
    def _products(self) -> Any:
        rows, own = self.searched.rows, self.fit.sums.products
        if isinstance(own, CoupledProducts):
            return own.rest
        return group_products(rows, self.weights()) if rows else np.empty((0, 0))

    def _information(self, right: Matrix) -> Matrix:
        """The unpenalised information times columns of spherical effects and coefficients."""
        product = information_times(self.fit.sums, self._products, self.fit.scaled(right))
        return self.fit.scaled(product, transposed=True)

    def _squares(self, moves: Matrix) -> float:
        return float(np.sum(moves * self._information(moves)))

    def _root_change(self, root: Matrix, diagonal: Vector) -> float:
        """The whole root is triangular too, with the groups first."""
        fit, q, whole = self.fit, self.fit.sizes[0], self.fit.joint_root(root)
        slope = root_slope(whole, diagonal)
        if not (q and fit.groups):
            return self._squares(slope)
        slope[:q] += fit.groups.solve(diagonal[:q, None] * whole[:q])
        left = fit.groups.inverse_diagonal  # the share of each effect's variance that its own rows leave
        return self._squares(slope) + float(np.sum((1 - left) * (diagonal[:q] * left) ** 2)) / 4

    def _sensitivity(self) -> tuple[Matrix, Matrix, Matrix]:
        """By differences, with one logarithm for each random term, penalty and constant."""
        best, (q, m) = self.optimum.fitted, self.fit.sizes
        criterion, count = self.searched.criterion(self.optimum.logs), len(best.components)
        terms, shapes, size = criterion.layout.terms, criterion.layout.shapes, count + len(best.extras)
        inverses: list[Any] = [np.linalg.inv(own) for own in self.fit.shrinkage.scales]

        def gradient_and_coefficients(step: Vector) -> Vector:
            roots = [own.root * math.exp(-at / 2) for own, at in zip(best.components, step, strict=False)]
            there = criterion.at(roots, best.extras + step[count:], best) or best
            fit, slopes = there.solution.fit, [-np.trace(own) for own in there.slopes]
            effects = by_factor(inverses, shapes, fit.estimates)
            return np.r_[slopes, there.extra_slopes, effects[: q + m]]

        slopes, diagonals = np.empty((size + q + m, size)), np.zeros((q + m, size))
        for j, step in enumerate(10 * VARIANCE_STEP * np.eye(size)):
            up, down = gradient_and_coefficients(step), gradient_and_coefficients(-step)
            slopes[:, j] = (up - down) / (2 * step[j])
        for j, term in enumerate(terms):
            split(diagonals, shapes)[0][term.factor][:, term.columns, j] = 1
        sds = np.array([own.sd.item() for own in best.components[len(terms) :]])
        diagonals[q:, len(terms) : count] = criterion.members / sds**2
        return (slopes[:size] + slopes[:size].T) / 2, slopes[size:], diagonals

    def _test_roots(self) -> tuple[Matrix, Matrix]:
        """Absorbed effects have no covariance, so with them the rows are weighted by its inverse."""
        whitened = gram_triangle(self.fit.sums.information - self.fit.link.T @ self.fit.regression)
        weighted = whitened if self.searched.layout.absorbed else np.vstack([self._on_axes, self.fit.link])
        return weighted, whitened

    def _test(self, number: int, sigma: float, df: float) -> SmoothTest:
        if number not in self._factors:
            return super()._test(number, sigma, df)
        own = np.r_[spans_of(self.searched.layout.shapes)[self._factors[number]]]
        whitened, weighted = self._test_products(own, self._factors[number])
        estimates, rank = self.fit.coefficients[own, None], self._rank(own)
        statistic = float(np.sum(estimates * whitened(estimates))) / sigma**2
        if len(own) > FEW_WEIGHTS:
            probes = np.random.default_rng(0).choice([-1.0, 1.0], (len(own), PROBES))
            once = weighted(probes)
            first, second = (np.sum(probes * moved) / PROBES for moved in (once, weighted(once)))
            count, scaled = first**2 / second, statistic / first  # Satterthwaite's (1946) approximation
            p_value = chdtrc(count, count * scaled) if math.isinf(df) else fdtrc(count, df, scaled)
            if p_value < NEGLIGIBLE or len(own) > MOST_WEIGHTS:
                return SmoothTest(rank, statistic, float(p_value))
        weights = np.linalg.eigvals(weighted(np.eye(len(own)))).real
        weights = weights[weights > SMALLEST_WEIGHT * weights.max()]
        rank = min(rank, len(weights))
        return SmoothTest(rank, statistic, tail(statistic, weights, df) if rank else math.nan)

    def _test_products(self, own: Positions, factor: int) -> tuple[Product, Product]:
        """``_random_effect_test`` for one factor's effects, as the products with two matrices.

        They are the precision in the statistic, and that times the covariance under the hypothesis.
        """
        fit, q = self.fit, self.fit.sizes[0]
        others = np.append(fit.penalty[:q] > 0, self._random)
        others[own] = False
        variances = np.divide(1, fit.penalty, out=np.zeros(len(others)), where=others)[:, None]

        def placed(block: Matrix, at: Positions = own) -> Matrix:
            size = DENSE_COPIES * len(others) * block.shape[1]
            require_memory(size, "A test of a smooth", "Use fewer levels.")
            out = np.zeros((len(others), block.shape[1]))
            out[at] = block
            return out

        def precision(block: Matrix) -> Matrix:
            product = self._information(block)
            return product + self._information(variances * product) + fit.penalty[:, None] * block

        nuisance = q + np.flatnonzero(~self._random)
        link = precision(placed(np.eye(len(nuisance)), nuisance))
        across = np.linalg.solve(link[nuisance], link[own].T)
        scales = [scale * (j != factor) for j, scale in enumerate(fit.shrinkage.scales)]
        without = replace(fit, shrinkage=fit.shrinkage._replace(scales=scales))

        def whitened(block: Matrix) -> Matrix:
            if self.searched.layout.absorbed:  # they are too many to be taken out as the dense terms are
                rest = self._information(placed(block))
                direct, rest[own] = rest[own] + block, 0
                return direct - self._information(without.solve(rest))[own]
            return precision(placed(block))[own] - link[own] @ (across @ block)

        def weighted(block: Matrix) -> Matrix:
            solved = fit.solve(placed(block))
            varied = self._information(solved) + (others * fit.penalty)[:, None] * solved
            return whitened(fit.solve(varied)[own])

        return whitened, weighted

    def _rank(self, own: Positions) -> int:
        """The levels that have rows, less the combinations of them that unpenalised columns repeat."""
        squares, free, sums = self._products.diagonal()[own], self.penalty == 0, self.fit.sums
        whole, link = sums.information[np.ix_(free, free)], sums.link[own[squares > 0]][:, free]
        left = np.linalg.eigvalsh(whole - link.T @ (link / squares[squares > 0, None]))
        return len(link) - int(np.sum(left < REDUNDANT * whole.diagonal().max(initial=0)))


def restricted_maximum(model: JointModel) -> tuple[Maximum, GroupedInference]:
    """The fit of a model that has no dispersion, with the observed information."""
    optimum = (searched := PenalisedModel.of(model, "reml")).maximum()
    fit, rows = optimum.fitted.solution.fit, searched.rows or model.rows
    inference = GroupedInference.of(searched, optimum, fit, partial(rows.first_information, fit.estimates))
    return inference.maximum(fit), inference
