"""The covariance of coefficients whose rows are sampled in clusters or strata.

Several kinds are combined by inclusion and exclusion, as in Cameron, Gelbach and Miller (2011). CR2 is the
covariance of Bell and McCaffrey (2002) for few clusters, with the tests of Pustejovsky and Tipton (2018).

For CR2, a cluster's whitened orthonormal columns are ``U diag(s) V'``. Its block of ``I - H`` differs from
the identity only along U, so all that is needed is its ``loadings``, ``diag(s) V'``, and no n by n matrix.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulasmooth._base import Error, blocks, listing, progress, require_memory, warn
from formulasmooth._base.arrays import Mask, Matrix, Positions, Vector, example_rows
from formulasmooth._formula import aligned, refuse_lookalike_groups, sorted_codes, tidy
from formulasmooth._numerics import Series, is_nested, stack, triangle_of
from formulasmooth._numerics.group_columns import totals_by
from formulasmooth._report import degrees
from formulasmooth._smoothing.covariance import cluster_sums
from formulasmooth._state.correlated import series_of
from formulasmooth._state.equations import Equations, Sandwich
from formulasmooth._state.fit import FitState, RegressionState
from formulasmooth._state.likelihood import FittedRows
from formulasmooth._state.source import InMemory, RowSource
from formulasmooth._state.statistics import EffectsOnRows

MOST_WAYS = 8  # each further way doubles the work, and a longer list of text is a label for each row
ROUNDING = 1e-10  # a negative eigenvalue this small beside the largest is zero but for rounding error
FITTED_EXACTLY = 1e-10  # an eigenvalue of I - H below this is zero, and the pseudo-inverse leaves it out
HEAVY = 100  # a cluster whose residuals are inflated by more would swamp the others in a sum over clusters
BATCH_NUMBERS = 2**20


class CellScores(NamedTuple):
    """The total score in each cell, which is the rows that share a cluster of every kind."""

    labels: list[pd.Index]  # of each kind's clusters
    codes: list[Positions]  # each cell's cluster of each kind
    sums: Matrix
    df_residual: float  # for the correction of HC1


def clustered(equations: Equations, cluster: Any, kind: str | None) -> Sandwich:
    """R: ``sandwich::vcovCL``. With absorbed factors, the corrections and the df are fixest's."""
    state = equations.state
    ways, absorbed = _ways(state, cluster), bool(state.design.absorbed)
    # As in R's sandwich, a glm is by default not corrected for the number of coefficients.
    kind = kind or ("HC1" if state.method.additive_errors or absorbed else "HC0")
    arguments = {"cluster" + (f" {way + 1}" if way > 0 else ""): each for way, each in enumerate(ways)}
    cells, nested = cell_scores(equations, arguments)
    counts = [len(labels) for labels in cells.labels]
    for way, count in zip(ways, counts, strict=True):
        _require_several(way, count)
    if kind == "HC1" and cells.df_residual <= 0:
        raise Error('No degrees of freedom are left for the correction of HC1. Use cov="HC0".')
    correction = (state.n - 1) / cells.df_residual if kind == "HC1" else 1
    parts = list(_signed_roots(cells, min(counts) if absorbed else None))
    meat = parts[0][1].T if len(parts) == 1 else combined(equations, parts, named_by(ways))
    normal = absorbed and math.isinf(state.statistics.dispersion_df)
    name = f"clustered{named_by(ways)} ({' and '.join(map(str, counts))} clusters, {kind})"
    name += "" if normal else f", with tests on {min(counts) - 1} df"
    root = equations.completed(meat * math.sqrt(correction), nested)
    return Sandwich(root, name, math.inf if normal else min(counts) - 1, most_equations=min(counts) - 1)


def cell_scores(equations: Equations, ways: dict[str, Any]) -> tuple[CellScores, Mask | None]:
    """The totals for these arguments, and the random effects that count as a cluster's error."""
    state, names, nested = equations.state, list(ways), None
    if equations.random and "cluster" in ways:
        within = _within_one(state, equations.random, ways)
        nested = equations.nested(np.atleast_2d(within.all(axis=0)) if "strata" in ways else within)

    def of_part(part: InMemory, *given: Any) -> CellScores:
        codes, labels = zip(*map(partial(clusters_of, part), names, given), strict=True)
        cell, count = _intersection(codes)
        of_cell = [np.arange(count)]
        if len(codes) > 1:
            example = example_rows(cell)
            of_cell = [each[example] for each in codes]
        sums = cluster_sums(equations.scores(part, nested), cell, count)
        return CellScores(list(labels), of_cell, sums, _residual_df(equations, codes))

    return state.source.reduce(of_part, _merged, **ways), nested


def _residual_df(equations: Equations, clusters: Sequence[Positions]) -> float:
    """The df in HC1's correction. As in fixest, an absorbed factor nested in the clusters is not counted."""
    if not (state := equations.state).design.absorbed:
        return equations.cluster_df_residual
    size = equations.root.shape[1] + 1
    for factor in map(state.frame.rows.absorbed_columns, state.design.absorbed):
        nested = any(is_nested(factor.codes, codes) for codes in clusters)
        if counted := factor.width - nested:  # its slopes count even then
            size += counted * int(np.count_nonzero(np.bincount(factor.codes))) - (not nested)
    return state.n - size


def _within_one(state: RegressionState, random: EffectsOnRows, ways: dict[str, Any]) -> Mask:
    """For each way and each of the smoother's coefficients, whether it is a random effect of one cluster."""

    def of_rows(rows: FittedRows, *given: Any) -> list[pd.DataFrame]:
        (row, effect), pairs = random.entries(rows), []
        for codes, labels in map(partial(clusters_of, rows.source), names, given):
            own, cluster = np.divmod(pd.unique(effect * len(labels) + codes[row]), len(labels))
            pairs.append(pd.DataFrame({"effect": own, "cluster": spelt(labels)[cluster]}))
        return pairs

    def merged(parts: Sequence[list[pd.DataFrame]]) -> list[pd.DataFrame]:
        return [pd.concat(way).drop_duplicates() for way in zip(*parts, strict=True)]

    names = list(ways)
    found = state.workings.reduce(of_rows, merged, **ways)
    return np.array([np.bincount(pairs["effect"], minlength=random.size) == 1 for pairs in found])


def spelt(labels: Iterable[Any]) -> pd.Index:
    """Partitions may spell one label differently, as the rows of a column may."""
    tidied = [tidy(each) if isinstance(each, str) else each for each in labels]
    return pd.Index(tidied, object, tupleize_cols=False)


def _ways(state: FitState, cluster: Any) -> list[Any]:
    """Each kind of cluster. A list holds column names or arrays, unless it has a label for each row."""
    if isinstance(cluster, pd.DataFrame):
        cluster = [column for _, column in cluster.items()]
    if not isinstance(cluster, list | tuple):
        return [cluster]
    if not cluster:
        raise Error('cluster is an empty list. Name its columns, as in ["firm", "year"], or leave it out.')
    rows = (state.n, len(state.call.table)) if state.source.in_memory else ()
    one_per_row = len(cluster) in rows and not all(_names_a_way(each, state) for each in cluster)
    are_ways = (isinstance(each, str) or pd.api.types.is_list_like(each) for each in cluster)
    if len(cluster) > MOST_WAYS or one_per_row or not all(are_ways):
        return [cluster]
    return list({each if isinstance(each, str) else id(each): each for each in cluster}.values())


def require_whole_series(state: FitState, cluster: Any) -> None:
    """Refuse a sandwich that would take the rows of a fit's correlated series as independent."""
    if not (series := state.design.parsed.series):
        return
    ways = [] if cluster is None else _ways(state, cluster)
    codes = (clusters_of(state.source.collect(), "cluster", way)[0] for way in ways)
    if not any(is_nested(series_of(state).codes, own) for own in codes):
        remedy = f"cluster={series.groups[0].name!r}" if series.groups else 'cov="HAC"'
        raise Error(
            f"The rows of a series of {state.call} are correlated, so they cannot be taken one by one. Use "
            f"{remedy}, or the default."
        )


def one_way(state: FitState, cluster: Any, user: str) -> Any:
    """The clusters of a covariance that takes only one kind."""
    if len(ways := _ways(state, cluster)) > 1:
        raise Error(f"{user} takes clusters of one kind, and cluster= has {len(ways)}. Give one of them.")
    return ways[0]


def _names_a_way(each: Any, state: FitState) -> bool:
    if isinstance(each, str):
        return each in state.call.table.names
    return hasattr(each, "shape") and np.ndim(each) == 1


def clusters_of(source: InMemory, argument: str, way: Any) -> tuple[Positions, pd.Index]:
    """Each row's cluster, and the clusters' labels. An absorbed column has been coded already."""
    for grouping in source.design.absorbed if isinstance(way, str) else ():
        if grouping.variables == (way,) and way in source.call.table:
            codes, used = sorted_codes(source.frame.rows.codes(grouping))
            return codes, grouping.values[0][used]
    return source.groups(argument, way)


def _require_several(way: Any, count: int) -> None:
    if count < 2:
        raise Error(f"Clustering{named_by([way])} gives one cluster. Clustered errors need at least two.")


def named_by(ways: Sequence[Any]) -> str:
    return f" by {' and '.join(ways)}" if all(isinstance(way, str) for way in ways) else ""


def _intersection(codes: Sequence[Positions]) -> tuple[Positions, int]:
    """A code from 0 up for each combination of clusters that occurs, and their number."""
    cell, count = codes[0], int(codes[0].max()) + 1
    for other in codes[1:]:
        cell, distinct = sorted_codes(cell * (int(other.max()) + 1) + other)
        count = len(distinct)
    return cell, count


def _merged(parts: Sequence[CellScores]) -> CellScores:
    labels, codes = [], []
    for way in range(len(parts[0].labels)):
        merged, distinct = pd.factorize(spelt([each for part in parts for each in part.labels[way]]))
        starts = np.cumsum([0, *(len(part.labels[way]) for part in parts)])
        if not any(isinstance(part.labels[way], pd.CategoricalIndex) for part in parts):
            refuse_lookalike_groups("cluster", distinct)
        labels.append(distinct)
        recoded = [merged[at + part.codes[way]] for at, part in zip(starts, parts, strict=False)]
        codes.append(np.concatenate(recoded))
    cell, count = _intersection(codes)
    example = np.unique(cell, return_index=True)[1]
    sums = totals_by(cell, np.vstack([part.sums for part in parts]), count)
    return CellScores(labels, [each[example] for each in codes], sums, parts[0].df_residual)


def _signed_roots(cells: CellScores, fewest: int | None) -> Iterator[tuple[int, Matrix]]:
    """For each set of ways, its sign and the triangle of its clusters' scores, corrected for their number."""
    for size in range(1, len(cells.codes) + 1):
        for codes in combinations(cells.codes, size):
            sums = cells.sums
            if size < len(cells.codes):
                cluster, count = _intersection(codes)
                sums = totals_by(cluster, sums, count)
            count = fewest or len(sums)
            yield (-1) ** (size + 1), triangle_of(sums) * math.sqrt(count / (count - 1))


def combined(equations: Equations, parts: Sequence[tuple[int, Matrix]], by: str) -> Matrix:
    """The root of a signed sum. One that is no covariance loses its negative eigenvalues, as in fixest."""
    meat = sum(sign * part.T @ part for sign, part in parts)
    values, vectors = np.linalg.eigh(meat)
    if values.min(initial=0) >= -ROUNDING * max(np.square(part).sum() for _, part in parts):
        return vectors * np.sqrt(np.maximum(values, 0))
    if values[-1] <= 0:
        raise Error(
            f"The estimate of the variance clustered{by} is negative, so it gives no standard errors. That "
            "happens with few clusters. Cluster in one way."
        )
    warn(
        f"The covariance clustered{by} is not positive semi-definite, so its negative eigenvalues are set to "
        "zero, which widens the errors. This is common with few clusters, or with a term for each cluster; "
        "absorb such a factor, or cluster in one way."
    )
    _, root, back = equations.reported()
    values, vectors = np.linalg.eigh(root @ meat @ root.T)
    return back @ (vectors * np.sqrt(np.maximum(values, 0)))


def stratified(equations: Equations, strata: Any, cluster: Any) -> Sandwich:
    """R: ``survey::svyglm`` with ``nest=TRUE``. The units are the clusters, or else the rows."""
    state, ways = equations.state, {"strata": strata}
    if cluster is not None:
        ways["cluster"] = one_way(state, cluster, "strata=")
    cells, nested = cell_scores(equations, ways)
    stratum = cells.codes[0]
    sizes = units_sampled(state.source, **ways).reindex(spelt(cells.labels[0]))
    scale = np.sqrt(sizes / (sizes - 1))

    def of_rows(part: InMemory, given: Any) -> Matrix:
        codes, labels = part.groups("strata", given)
        return equations.scores(part).triangle(scale.reindex(spelt(labels)).to_numpy()[codes])

    if cluster is None:
        units, squares = state.n, state.source.reduce(of_rows, stack, strata=strata)
    else:
        units, squares = len(stratum), triangle_of(cells.sums * scale.to_numpy()[stratum, None])
    means = totals_by(stratum, cells.sums, len(sizes)) / np.sqrt(sizes.to_numpy() - 1)[:, None]
    meat = combined(equations, [(1, squares), (-1, means)], " in strata")
    design_df = units - len(sizes)
    if (df := design_df + 1 - (state.n - equations.cluster_df_residual)) <= 0:
        warn(f"The design has {design_df} df, which the coefficients use up. Tests take all {design_df}.")
        df = design_df
    counts = f"{len(sizes)} strata, {units} {'rows' if cluster is None else 'clusters'}"
    name = f"stratified{named_by([strata])} ({counts}), with tests on {degrees(df)} df"
    return Sandwich(equations.completed(meat, nested), name, df, most_equations=design_df)


def units_sampled(source: RowSource, **ways: Any) -> pd.Series:
    """The number of clusters, or else rows, in each stratum. Those that the fit dropped count, as in R."""
    names = list(ways)

    def of_part(part: InMemory, *given: Any) -> pd.DataFrame:
        columns = [part.call.table.column(each) if isinstance(each, str) else each for each in given]
        try:
            columns = [aligned(each, part.frame.rows.input_index, "strata") for each in columns]
        except Error:  # the labels are those of the rows used
            columns = list(map(part.per_row, names, columns))
        labels = pd.DataFrame({name: each.array for name, each in zip(names, columns, strict=True)})
        return labels.groupby(names, observed=True, sort=False).size().reset_index(name="rows")

    cells = source.reduce(of_part, pd.concat, with_empty=True, **ways)
    by_stratum = cells.assign(**{name: spelt(cells[name]) for name in names}).groupby("strata", sort=False)
    sizes = by_stratum["cluster"].nunique() if "cluster" in ways else by_stratum["rows"].sum()
    if (lonely := sizes.index[sizes < 2]).size:
        raise Error(
            f"There is only one {'cluster' if 'cluster' in ways else 'row'} in stratum {listing(lonely)}, "
            "and a stratum needs two to show its variance. Merge it with a similar stratum."
        )
    return sizes


def bias_reduced(equations: Equations, cluster: Any) -> Sandwich:
    """The covariance behind ``cov="CR2"``. R: ``clubSandwich::vcovCR``."""
    state = equations.state
    way = one_way(state, cluster, 'cov="CR2"')
    codes, labels = clusters_of(state.source.collect(), "cluster", way)
    _require_several(way, len(labels))
    columns, residuals = equations.whitened(codes)
    stacks, scores = [], []
    for rows in Series(codes).stacks():
        left, lengths, right = np.linalg.svd(columns[rows], full_matrices=False)
        rest = 1 - lengths[:, :, None] ** 2
        kept = rest > FITTED_EXACTLY
        loadings, inflation = kept * lengths[:, :, None] * right, np.where(kept, rest, 1) ** -0.5
        scores.append(np.sum(loadings * inflation * (left.mT @ residuals[rows, None]), axis=1))
        stacks.append((loadings, inflation))
    root = equations.root @ triangle_of(np.vstack(scores)[:, : equations.root.shape[1]]).T
    tests = Hotelling(stacks, state.predictor.reported(equations.root))
    df = np.fmin.reduce(tests.combination_df(np.eye(len(tests.root))), initial=len(labels))
    name = f"clustered{named_by([way])} ({len(labels)} clusters, CR2), with Bell and McCaffrey's df"
    return Sandwich(root, name, df, tests)


class Hotelling:
    """The df of the Wishart distribution that has the covariance's mean and variance in the working model."""

    def __init__(self, stacks: list[tuple[Matrix, Matrix]], root: Matrix) -> None:
        # The covariance's mean is a projection, which omits what lies in one cluster, such as its own dummy.
        values, vectors = np.linalg.eigh(sum(np.tensordot(z, z, ((0, 1), (0, 1))) for z, _ in stacks))
        axes = vectors[:, values > 0.5]
        self.stacks = [(loadings @ axes, inflation) for loadings, inflation in stacks]
        self.root, self.axes = root, axes[: root.shape[1]]
        self.heavy = np.concatenate([np.any(inflation > HEAVY, axis=(1, 2)) for _, inflation in stacks])
        self.heavy |= len(self.heavy) < axes.shape[1]  # so few clusters are quicker to take in pairs

    def combination_df(self, matrix: Matrix) -> Vector:
        size = 1 + BATCH_NUMBERS // (1 + len(self.heavy) * self.axes.shape[1])
        parts = progress(blocks(len(matrix), size), -(-len(matrix) // size), "Finding the df")
        return np.concatenate([np.empty(0), *(self._df(matrix[part, None]) for part in parts)])

    def hypothesis(self, matrix: Matrix) -> tuple[float, float]:
        [wishart] = self._df(matrix[None])
        df = wishart - len(matrix) + 1
        return df, df / wishart

    def _df(self, matrices: Matrix) -> Vector:
        """For m hypotheses of q equations each, in the shape (m, q, coefficients), Hotelling's df.

        Clusters g and h have a q by q covariance M of their adjusted scores, which is ``-b[g] @ b[h].T``
        unless g is h. The total variance of the estimated covariance is the sum of ``tr(M M) + tr(M)**2``.
        """
        (m, q, _), heavy, k = matrices.shape, self.heavy, self.axes.shape[1]
        numbers = 3 * m * q * len(heavy) * (k + q + q * heavy.sum())
        require_memory(numbers, f"A test of {q} equations under CR2", "Absorb large factors, with |.")
        if q > k:
            return np.full(m, np.nan)
        whole = np.linalg.qr((matrices @ self.root).mT).Q.mT
        _, lengths, standard = np.linalg.svd(whole @ self.axes, full_matrices=False)
        total, parts = np.zeros(m), []
        for loadings, inflation in self.stacks:
            along = np.einsum("mqk,grk->mgqr", standard, loadings, optimize=True)
            total += _spread(along @ along.mT)
            parts.append(along @ (inflation * loadings))
        b = np.concatenate(parts, axis=1)
        light = b[:, ~heavy]
        # A pair with a heavy cluster is taken singly, and the other pairs through their sum over clusters.
        pairs = np.einsum("mgsk,mhtk->mghst", b[:, heavy], b, optimize=True)
        pairs[:, np.arange(heavy.sum()), heavy] = 0
        total += _spread(pairs) + _spread(pairs[:, :, ~heavy]) - _spread(light @ light.mT)
        for s in progress(range(0 if heavy.all() else q), q, "Finding the df"):
            sums = (light[:, :, s].mT @ light.reshape(m, -1, q * k)).reshape(m, k, q, k)
            total += np.sum(sums * (sums + sums.swapaxes(1, 3)), axis=(1, 2, 3))
        return np.where(lengths[:, -1] ** 2 > FITTED_EXACTLY, q * (q + 1) / total, np.nan)


def _spread(blocks: Matrix) -> Vector:
    """The total of ``tr(M M) + tr(M)**2`` over the square blocks M of each hypothesis."""
    each = np.einsum("...st,...ts->...", blocks, blocks) + np.einsum("...ss->...", blocks) ** 2
    return each.reshape(len(each), -1).sum(axis=1)
