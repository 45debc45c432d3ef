"""Differences between marginal means, with p-values and limits that allow for making several."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, Literal, Unpack

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from formulasmooth._base import CovarianceArgs, Matrix, Positions, Vector, blocks, progress, require_memory
from formulasmooth._base.errors import Error, is_number, listing, one_of, proportion
from formulasmooth._formula import label
from formulasmooth._numerics.multivariate_t import largest_pair, largest_t
from formulasmooth._report import EstimateTable, counted
from formulasmooth._results import Fit
from formulasmooth._state import CovarianceChoice, LinearForm, has_errors, linear_form
from formulasmooth._state.marginal.grid import MOST_LISTED, Grid, warn_if_unknown, within
from formulasmooth._state.marginal.scale import mean_scale, read_part
from formulasmooth._state.marginal.sums import Estimated
from formulasmooth._tools.marginal.means import cautions, grid_of, method_lines

NUMBERS_PER_CONTRAST = 60  # the memory of one row of the table, with its label, counted in floats
SQUARE_COPIES = 6  # of the correlation matrix, that the multivariate t holds at once
NAMES = {
    "tukey": "Tukey",
    "mvt": "multivariate t",
    "sidak": "Sidak",
    "holm": "Holm for p-values and Bonferroni for limits",
    "bonferroni": "Bonferroni",
    "fdr": "Benjamini and Hochberg for p-values and Bonferroni for limits",
}
NO_LIMITS_OF_THEIR_OWN = ("holm", "fdr")


def contrasts(
    fit: Fit,
    of: str | Sequence[str],
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    method: Literal["pairwise", "control", "consecutive"] | Mapping[Any, Any] = "pairwise",
    adjust: Literal["tukey", "mvt", "sidak", "holm", "bonferroni", "fdr", "none"] | None = None,
    exponentiate: bool = False,
    *,
    weights: Literal["equal", "proportional"] = "equal",
    type: Literal["link", "conditional", "zero", "dispersion"] | None = None,
    level: float = 0.95,
    **choice: Unpack[CovarianceArgs],
) -> pd.DataFrame:
    """Differences between marginal means, on the link scale. R: ``emmeans::contrast``, ``TukeyHSD``.

    For an ordinal fit that is the latent scale. Other classifiers compare the probability of each class,
    and each class is a family of comparisons. The table has ``estimate``, ``std_error``, ``df``,
    ``statistic``, ``p_value``, ``lower`` and ``upper``, labelled by ``by`` and the contrast.

    >>> fit = fs.lm("body_mass_g ~ species + sex", fs.datasets.load("penguins"))
    >>> fs.contrasts(fit, "species")["p_value"].round(3).to_dict()
    {'Adelie - Chinstrap': 0.831, 'Adelie - Gentoo': 0.0, 'Chinstrap - Gentoo': 0.0}

    Parameters
    ----------
    fit, of, by, at, weights, level, cov, cluster, lags, strata
        As for ``fs.means``. Levels of ``of`` are compared within each level of ``by``.
    method : {"pairwise", "control", "consecutive"} or dict
        Each earlier level minus each later one; each level minus the first; or each minus the one before.
        A dict maps the name of each contrast to its weights: a list with one for every level, or a dict
        from some levels to theirs.
    adjust : {"tukey", "mvt", "sidak", "holm", "bonferroni", "fdr", "none"}, optional
        The allowance for several comparisons within each ``by`` group: by default Tukey's for all pairs, and
        otherwise the multivariate t, which is Dunnett's test for a control. docs/means.md compares them.
    exponentiate : bool
        Turn differences of logarithms into ratios, and those of logits into odds ratios. Unordered classes
        then compare the odds of each later class against the first.
    type : {"link", "conditional", "zero", "dispersion"}, optional
        For a fit with several parts, one of them in place of the overall mean, as in ``predict``.
    """
    level, grid = proportion("level", level), grid_of("contrasts", fit, of, by, at, weights)
    state, settings = grid.state, grid.settings
    scale = mean_scale(state, read_part(state, type), on_link=True)
    one_of("exponentiate", exponentiate, (False, True))
    if scale.classes is not None and not exponentiate:  # No one linear predictor orders the classes.
        scale = mean_scale(state, None)
    log_base, meaning = scale.ratios() if exponentiate else (1.0, f"differences in {scale.name}")
    names, matrix = _contrast_matrix(grid, method, "/" if exponentiate else "-")
    pairwise = isinstance(method, str) and method == "pairwise"
    rule: str = one_of("adjust", adjust, (None, *NAMES, "none")) or ("tukey" if pairwise else "mvt")
    if rule == "tukey" and not pairwise:
        remedy = "For other contrasts, leave adjust out to get the multivariate t, which is its counterpart."
        raise Error(f'adjust="tukey" is for all pairs, as method="pairwise" gives. {remedy}')
    if rule == "mvt":
        what = f"The multivariate t for {len(names):,} contrasts"
        remedy = 'Use adjust="sidak", which needs no correlations.'
        require_memory(SQUARE_COPIES * len(names) ** 2, what, remedy)

    has_errors(state, needed=adjust is not None)
    form = linear_form(state, CovarianceChoice(**choice))
    rows, offsets = scale.linearised(form, *grid.rows(form))
    # Each class within each ``by`` group is a family. The table has the class varying fastest.
    classes = 1 if scale.classes is None else len(scale.classes)
    groups = grid.size(grid.by) * classes
    if classes > 1:
        order = _transposed(grid.size(grid.by), grid.size(grid.of), classes)
        rows, offsets = rows[order], offsets[order]
    estimate, error, df = _estimates(form, matrix, rows, offsets)
    index, order = pd.Index(names, name="contrast"), _transposed(grid.size(grid.by), classes, len(names))
    index = within(within(settings.index(grid.cells(grid.by)), index) if grid.by else index, scale.classes)
    warn_if_unknown(form, "contrast", index, estimate[order])
    with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit has errors of zero
        statistic = estimate / error
    by_family = (np.split(each, groups) for each in (statistic, df, rows))
    families = []
    for own_statistic, own_df, own_rows in zip(*by_family, strict=True):
        known = np.flatnonzero(~np.isnan(own_df))
        covariance = form.covariance(matrix[known] @ own_rows) if rule == "mvt" and len(known) > 1 else None
        families.append(_adjusted(own_statistic, own_df, rule, level, covariance))
    p, multiple = np.hstack(families)
    lower, upper = estimate - multiple * error, estimate + multiple * error
    if exponentiate:
        with np.errstate(over="ignore"):
            estimate, lower, upper = np.exp(log_base * np.array([estimate, lower, upper]))
        error = log_base * estimate * error
    columns = {"estimate": estimate, "std_error": error, "df": df, "statistic": statistic, "p_value": p}
    table = pd.DataFrame(columns | {"lower": lower, "upper": upper}).iloc[order].set_axis(index)

    how, notes = "none", [*grid.interactions(), *cautions(state)]
    sizes = [_family_size(family) for family in np.split(df, groups)]
    if rule != "none" and max(sizes) > 1:
        how = f"{NAMES[rule]}, for {'up to ' if min(sizes) < max(sizes) else ''}{max(sizes):,} comparisons"
        if each := [*grid.by, "class"] if classes > 1 else grid.by:
            how += f" within each {listing(each)}"
        if rule in NO_LIMITS_OF_THEIR_OWN:
            notes.append(
                f'adjust="{rule}" has no limits of its own. These are Bonferroni\'s, which are '
                f"stricter, so they may hold {int(exponentiate)} where the p-value is below {1 - level:g}. "
                "With the default adjustment, the two agree."
            )
    facts = [*grid.sentences(), *method_lines(form, level, meaning, how)]
    title = f"Contrasts of {listing(grid.of)}:"
    return EstimateTable.of(table, [title, *facts], notes)


def _transposed(groups: int, outer: int, inner: int) -> Positions:
    """The order in which the outer of two nested labels varies fastest, within each group."""
    return np.arange(groups * outer * inner).reshape(groups, outer, inner).transpose(0, 2, 1).ravel()


def _contrast_matrix(grid: Grid, method: Any, sign: str) -> tuple[list[str], Any]:
    """The name of each contrast, and a sparse matrix of their weights on the levels."""
    from scipy.sparse import csr_array

    k, own = grid.size(grid.of), isinstance(method, Mapping)
    if not own:
        one_of("method", method, ("pairwise", "control", "consecutive"))
    count = grid.size(grid.by) * (k * (k - 1) // 2 if method == "pairwise" else k)
    remedy = 'Choose fewer levels with at=, or use method="control".'
    require_memory(NUMBERS_PER_CONTRAST * count, f"A table of {count:,} contrasts", remedy)
    levels = grid.settings.texts(grid.cells(grid.of))
    if own:
        if method and all(map(is_number, method.values())):
            method = {"contrast": method}
        if not method:
            raise Error('method is an empty dict. Give it weights, as in {"a - b": [1, -1, 0]}.')
        return list(map(str, method)), csr_array([_weights(name, method[name], levels) for name in method])
    if k < 2:
        raise Error(
            f"{listing(grid.of)} has only the value {levels[0]} here, so there is nothing to compare. Give "
            f"several, as in at={{{grid.of[0]!r}: [a, b]}}, or use fs.slopes for a numeric column."
        )
    if method == "pairwise":
        plus, minus = np.triu_indices(k, 1)
    else:
        plus = np.arange(1, k)
        minus = np.zeros_like(plus) if method == "control" else plus - 1
    shown = [f"({text})" if sign in text else text for text in levels]
    names = [f"{shown[i]} {sign} {shown[j]}" for i, j in zip(plus.tolist(), minus.tolist(), strict=True)]
    places = np.tile(np.arange(len(plus)), 2), np.r_[plus, minus]
    return names, csr_array((np.repeat([1.0, -1.0], len(plus)), places), shape=(len(plus), k))


def _weights(name: Any, given: Any, levels: Sequence[str]) -> list[float]:
    """One contrast's weight on every level."""
    choices = listing(list(map(repr, levels)), MOST_LISTED)
    if isinstance(given, Mapping | pd.Series):
        by_level = {}
        for key, weight in given.items():
            by_level[" ".join(map(label, key)) if isinstance(key, tuple) else label(key)] = weight
        for key in by_level.keys() - set(levels):
            raise Error(f"The contrast {name!r} weights {key!r}, which is not a level. Pick from {choices}.")
        given = [by_level.get(level, 0) for level in levels]
    values = list(given) if pd.api.types.is_list_like(given) else []
    if len(values) != len(levels) or not all(map(is_number, values)) or not any(values):
        raise Error(
            f"The contrast {name!r} needs {counted(len(levels), 'finite weight')}, not all zero, for the "
            f"levels {choices}. It has {given!r}."
        )
    return list(map(float, values))


def _estimates(form: LinearForm, matrix: Any, rows: Matrix, offsets: Vector) -> Estimated:
    """The contrasts in each ``by`` group. One may be estimable although the means in it are not."""
    spread, (count, k) = form.spread(rows), matrix.shape
    jobs = list(product(blocks(len(rows), k), form.blocks(count, sums=True)))
    parts = []
    for group, block in progress(jobs, len(jobs), "Comparing"):
        part = matrix[block]
        combined = part @ rows[group]
        values = form.value(combined) + part @ offsets[group]
        parts.append(form.estimates(values, combined, part @ spread[group]))
    return Estimated(*np.hstack(parts))


def _family_size(df: Vector) -> int:
    """The number of comparisons that could be estimated. The others have no degrees of freedom."""
    return int(np.count_nonzero(~np.isnan(df)))


def _adjusted(
    statistic: Vector, df: Vector, adjust: str, level: float, covariance: Matrix | None
) -> tuple[Vector, Vector]:
    """The p-values of one family of t statistics, and the multiples of their errors that give the limits.

    ``"mvt"`` needs the covariance of the estimates that have degrees of freedom.
    """
    count = _family_size(df)
    p = 2 * stdtr(df, -np.abs(statistic))
    if count <= 1 or adjust == "none":
        return p, stdtrit(df, 0.5 + level / 2)
    if adjust in ("tukey", "mvt"):
        means = (1 + np.sqrt(1 + 8 * count)) / 2  # so many means have this many pairs
        largest = largest_pair(means) if covariance is None else largest_t(_correlation(covariance))
        return largest.upper_tail(np.abs(statistic), df), largest.critical_value(level, df)
    if adjust == "sidak":
        with np.errstate(divide="ignore"):  # a p-value may be 1
            return -np.expm1(count * np.log1p(-p)), stdtrit(df, 0.5 + level ** (1 / count) / 2)
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    rank = np.arange(len(order))
    if adjust == "holm":
        p[order] = np.maximum.accumulate((count - rank) * p[order])
    elif adjust == "fdr":
        p[order] = np.minimum.accumulate((count / (rank + 1) * p[order])[::-1])[::-1]
    else:
        p *= count
    return np.minimum(p, 1), -stdtrit(df, (1 - level) / (2 * count))


def _correlation(covariance: Matrix) -> Matrix:
    """The correlations among the estimates that vary. In a perfect fit none does, and one test is left."""
    varies = np.diag(covariance) > 0
    sd = np.sqrt(np.diag(covariance)[varies])
    return covariance[np.ix_(varies, varies)] / sd / sd[:, None] if varies.any() else np.ones((1, 1))
