"""The degrees of freedom and the tests of the smooths of a fit whose groups are eliminated."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.linalg import rq
from scipy.special import chdtrc, fdtrc

from formulasmooth._base.arrays import Mask, Matrix, Positions, Vector, require_memory
from formulasmooth._base.cached import cached
from formulasmooth._base.threads import serial_blas
from formulasmooth._engine.maximum import PenalisedFit
from formulasmooth._engine.mixed.fitting import choices_of
from formulasmooth._engine.mixed.marginal import VARIANCE_STEP, degrees_of_freedom, widened
from formulasmooth._engine.quadratic import group_products, information_times
from formulasmooth._models.gam.comparison_df import LEAST_CURVATURE, PRIOR_PRECISION
from formulasmooth._models.gam.criterion import Point
from formulasmooth._models.gam.smooth_tests import SmoothTest, smooth_test, tail
from formulasmooth._models.gam.state import tests_table
from formulasmooth._models.gam.variances import PenalisedModel, candidate_of
from formulasmooth._numerics.elimination import REDUNDANT, Elimination, by_factor
from formulasmooth._numerics.group_columns import DENSE_COPIES, spans_of, split
from formulasmooth._numerics.qr import triangle_of
from formulasmooth._numerics.rank import column_norms

FEW_WEIGHTS, MOST_WEIGHTS = 300, 2000  # eigenvalues that take no time, and that take about a second
PROBES = 16  # random signs, from which the first two moments of more eigenvalues come to about 0.1%
SMALLEST_WEIGHT = 1e-9  # of the largest; a smaller eigenvalue of these products is rounding error
NEGLIGIBLE = 1e-16  # a summary prints no smaller p-value


@dataclass(frozen=True, eq=False)
class Inference:
    """``fit`` is at the optimum, with the information that the covariance uses and these weights."""

    searched: PenalisedModel
    optimum: Point
    fit: PenalisedFit
    weights: Callable[[], Vector]

    def statistics(self, scale: float = 1.0) -> dict[str, Any]:
        """Those that follow from the penalties, which mgcv gives relative to a ``scale``."""
        searched, optimum = self.searched, self.optimum
        found, model = candidate_of(optimum), searched.model
        pairs = zip(model.penalties.each, (scale * np.exp(optimum.logs)).tolist(), strict=True)
        choices = {"log_penalties": optimum.logs, "coefficients": self.fit.scaled(self.fit.coefficients)}
        return {
            "spent_df": lambda own: self.spent_df(1.0 if own.family.known_dispersion else own.dispersion),
            "comparison_df": lambda own: own.edf + self.total_excess + own["spent_df"],
            "parameters": lambda own: own.edf + own.family.extra_parameters + own["spent_df"],
            "term_centres": 0.0,  # as in mgcv
            "criterion": searched.method,
            "score": searched.score(optimum),
            "converged": True,
            "penalties": {one.name: size if math.isnan(one.given) else one.given for one, size in pairs},
            "choices": choices_of(found) | choices | {"dense_terms": searched.basis and model.terms},
        }

    def _by_term(self, of_factors: Vector, of_axes: Vector) -> Vector:
        model = self.searched.model
        out = np.bincount(model.penalties.owners + 1, of_axes, len(model.terms) + 1)[1:].astype(float)
        for i, (factor, _) in self.searched.factors.items():
            out[model.penalties.each[i].term] = of_factors[factor]
        return out

    @cached
    def edf(self) -> Vector:
        """Each smooth's."""
        return self._by_term(*degrees_of_freedom(self.fit))

    @cached
    def excess(self) -> tuple[Vector, Vector]:
        """For each factor and each dense axis, its part in the trace of ``F - F F``, where F's is the edf.

        That is the rate at which the edf grows with the logarithm of all the variances.
        """
        up, down = (degrees_of_freedom(widened(self.fit, sign * VARIANCE_STEP)) for sign in (1, -1))
        return (up[0] - down[0]) / (2 * VARIANCE_STEP), (up[1] - down[1]) / (2 * VARIANCE_STEP)

    @property
    def total_excess(self) -> float:
        return float(sum(own.sum() for own in self.excess))

    def _information(self, right: Matrix) -> Matrix:
        """The unpenalised information times columns of spherical effects and coefficients."""
        product = information_times(self.fit.sums, self._products, self.fit.scaled(right))
        return self.fit.scaled(product, transposed=True)

    @cached
    def _products(self) -> Any:
        rows = self.searched.rows
        return group_products(rows, self.weights()) if rows else np.empty((0, 0))

    @serial_blas()
    def spent_df(self, dispersion: float) -> float:
        """``spent_on_penalties``, with one log variance for each penalty and each random term."""
        searched, fit, (q, m) = self.searched, self.fit, self.fit.sizes
        if searched.method not in ("reml", "ml") or not len(candidate_of(self.optimum).gradient):
            return 0.0
        hessian, jacobian, penalties = self._sensitivity()
        precisions, directions = np.linalg.eigh(hessian / 2)
        curved = precisions > LEAST_CURVATURE
        moves = (jacobian @ directions)[:, curved]
        moves[q + m :] = 0
        total = np.sum(moves * self._information(moves) / precisions[curved]) / dispersion

        # The root of the covariance is triangular, with the groups before the model matrix's own columns.
        root = searched.model.axes[:, :m] @ fit.root
        joint = fit.joint_root(fit.root @ rq(root[root.any(axis=1)], mode="economic")[1].T)
        for penalty, precision in zip((penalties @ directions).T, precisions * curved, strict=True):
            change = joint.T @ (weighted := penalty[:, None] * joint)
            moved, own = joint @ (np.triu(change) - np.diag(change.diagonal()) / 2), 0.0
            if fit.groups:
                moved[:q] += fit.groups.solve(weighted[:q])
                own = np.sum((1 - self._left) * (penalty[:q] * self._left) ** 2) / 4
            total += (np.sum(moved * self._information(moved)) + own) / (precision + PRIOR_PRECISION)
        return min(float(total), self.total_excess)

    @cached
    def _left(self) -> Vector:
        """The share of each effect's variance that its own rows leave."""
        blocks = cast(Elimination, self.fit.groups).inverse_blocks()
        return np.concatenate([own.diagonal(axis1=1, axis2=2).ravel() for own in blocks])

    def _sensitivity(self) -> tuple[Matrix, Matrix, Matrix]:
        """In the log penalties and the constants: the Hessian, and the coefficients' and penalty's slopes."""
        searched, free, best = self.searched, self.searched.model.penalties.chosen, candidate_of(self.optimum)
        criterion, count = searched.criterion(self.optimum.logs, free), len(best.components)
        inverses, columns = [np.linalg.inv(own) for own in self.fit.shrinkage.scales], []

        def state(step: Vector) -> tuple[Vector, Vector]:
            roots = [own.root * math.exp(-at / 2) for own, at in zip(best.components, step, strict=False)]
            there = criterion.at(roots, best.extras + step[count:], best) or best
            fit, slopes = there.solution.fit, [-np.trace(own) for own in there.slopes]
            effects = by_factor(inverses, criterion.layout.shapes, fit.scaled(fit.coefficients))
            return np.append(slopes, there.extra_slopes), effects

        for step in 10 * VARIANCE_STEP * np.eye(count + len(best.extras)):
            columns.append(
                [(a - b) / (2 * step.sum()) for a, b in zip(state(step), state(-step), strict=True)]
            )
        hessian, jacobian = (np.column_stack(own) for own in zip(*columns, strict=True))
        penalties, (q, m), terms = np.zeros(jacobian.shape), self.fit.sizes, criterion.layout.terms
        for j, term in enumerate(terms):
            split(penalties, criterion.layout.shapes)[0][term.factor][:, term.columns, j] = 1
        sds = np.array([own.sd.item() for own in best.components[len(terms) :]])
        penalties[q : q + m, len(terms) : count] = criterion.members / sds**2
        return (hessian + hessian.T) / 2, jacobian, penalties

    @serial_blas()
    def smooth_tests(self, sigma: float, df: float) -> pd.DataFrame:
        """``AdditiveFit.smooth_tests``, with sigma estimated on ``df``."""
        model, fit, (q, m) = self.searched.model, self.fit, self.fit.sizes
        penalties, axes, tests = model.penalties, model.axes[:, :m], []
        ranks, select = self.edf + self._by_term(*self.excess), model.source.call.options.get("select")
        values, vectors = np.linalg.eigh(fit.sums.information[:m, :m])
        sizes = np.where(axes.any(axis=1), column_norms(axes.T), 1)
        x = (vectors * np.sqrt(np.abs(values))).T @ np.linalg.pinv(axes / sizes[:, None]) / sizes
        places = [q + np.flatnonzero(penalties.owners == number) for number in range(len(model.terms))]
        for i, (factor, _) in self.searched.factors.items():
            places[penalties.each[i].term] = np.r_[spans_of(self.searched.layout.shapes)[factor]]
        random = np.arange(len(fit.penalty)) < q
        for term, own in zip(model.terms, places, strict=True):
            random[own] |= term.smooth.bases == ("re",)
        for term, own, rank in zip(model.terms, places, ranks, strict=True):
            if not term.roots or (term.null_dim and not select) or not fit.penalty[own].all():
                triangle = triangle_of(np.array(x[:, term.columns], order="F"))
                spread = triangle @ axes[term.columns]
                root = sigma * spread @ fit.covariance_root()
                tests.append(
                    smooth_test(spread @ fit.coefficients[q : q + m], root, rank, df, triangle[:, 0])
                )
            else:
                tests.append(self._random_effect_test(own, random & (fit.penalty > 0), sigma, df))
        return tests_table(model.terms, self.edf, tests, known=math.isinf(df))

    def _random_effect_test(self, own: Positions, random: Mask, sigma: float, df: float) -> SmoothTest:
        """``random_effect_test``, by products with the information, so that no block of it is dense."""
        fit, (q, m), others = self.fit, self.fit.sizes, random.copy()
        others[own] = False

        def placed(block: Matrix, at: Positions = own) -> Matrix:
            require_memory(
                DENSE_COPIES * len(others) * block.shape[1], "A test of a smooth", "Use fewer levels."
            )
            out = np.zeros((len(others), block.shape[1]))
            out[at] = block
            return out

        def precision(block: Matrix) -> Matrix:
            product = self._information(block)
            shared = self._information(product * (others / np.where(others, fit.penalty, 1))[:, None])
            return product + shared + fit.penalty[:, None] * block

        def whitened(block: Matrix) -> Matrix:
            if self.searched.layout.absorbed:  # they are too many to be taken out as the dense terms are
                return np.linalg.solve(fit.solve(placed(np.eye(len(own))))[own], block)
            return (
                precision(placed(block))[own]
                - link[own] @ np.linalg.lstsq(link[rest], link[own].T @ block)[0]
            )

        def weighted(block: Matrix) -> Matrix:
            """The precision times the covariance under the hypothesis, whose eigenvalues are the weights."""
            solved = fit.solve(placed(block))
            return whitened(
                fit.solve(self._information(solved) + (others * fit.penalty)[:, None] * solved)[own]
            )

        rest = np.setdiff1d(q + np.flatnonzero(~others[q : q + m]), own)
        link, estimates = precision(placed(np.eye(len(rest)), rest)), fit.coefficients[own, None]
        statistic = float(np.sum(estimates * whitened(estimates))) / sigma**2
        if len(own) > FEW_WEIGHTS and own[0] < q:
            probes = np.random.default_rng(0).choice([-1.0, 1.0], (len(own), PROBES))
            once = weighted(probes)
            first, second = (np.sum(probes * moved) / PROBES for moved in (once, weighted(once)))
            count, scaled = first**2 / second, statistic / first  # Satterthwaite's (1946) approximation
            p_value = chdtrc(count, count * scaled) if math.isinf(df) else fdtrc(count, df, scaled)
            if p_value < NEGLIGIBLE or len(own) > MOST_WEIGHTS:
                return SmoothTest(self._rank(own), statistic, float(p_value))
        weights = np.linalg.eigvals(weighted(np.eye(len(own)))).real
        weights = weights[weights > SMALLEST_WEIGHT * weights.max()]
        rank = min(len(weights), self._rank(own)) if own[0] < q else len(weights)
        return SmoothTest(rank, statistic, tail(statistic, weights, df) if len(weights) else math.nan)

    def _rank(self, own: Positions) -> int:
        """The levels that have rows, less the combinations of them that unpenalised columns repeat."""
        squares, free = self._products.diagonal()[own], np.flatnonzero(self.fit.shrinkage.diagonal == 0)
        whole, link = (
            self.fit.sums.information[np.ix_(free, free)],
            self.fit.sums.link[own[squares > 0]][:, free],
        )
        left = np.linalg.eigvalsh(whole - link.T @ (link / squares[squares > 0, None]))
        return len(link) - int(np.sum(left < REDUNDANT * whole.diagonal().max(initial=0)))
