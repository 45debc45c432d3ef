"""Terms that make or change factors. Their levels are learnt at the fit."""

import math
from dataclasses import replace
from functools import partial
from itertools import pairwise, product
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Vector, listing, warn
from formulasmooth._formula import values as kinds
from formulasmooth._formula.blocks import Contrast, Variable, level_position, own_contrasts
from formulasmooth._formula.columns import text_factor
from formulasmooth._formula.functions.operators import Transform, column, elementwise, numeric
from formulasmooth._formula.limits import MAX_COLUMNS, require_room
from formulasmooth._formula.sample import Sample
from formulasmooth._formula.untidy import refuse_lookalikes
from formulasmooth._formula.values import Factor, items

_MAX_COMBINATIONS = 50 * MAX_COLUMNS  # larger than the limit on columns, as most may not occur
_CUT_MARGIN_DIVISOR = 1000  # as in R, cut() moves the outer breaks out by a thousandth of the range
_MAX_DIGITS = 17  # this many significant digits tell any two floats apart
_INFINITE = {-math.inf: "-Inf", math.inf: " Inf"}  # as R writes them


def _codes(x: Any, levels: tuple[Any, ...], strict: bool = True) -> Any:
    """Each row's place among the levels. Another value is an error if ``strict``, and else missing."""
    values = kinds.as_factor(x)
    name = repr(values.column) if values.column else "This factor"
    return values.codes_in(tuple(map(kinds.label, levels)), name if strict else None)


def recoded(levels: tuple[Any, ...], strict: bool, like: Factor, x: Any) -> Factor:
    """``x`` under new labels. ``like`` is a factor with one row for each of the old levels."""
    return replace(like, codes=np.append(like.codes, -1).take(_codes(x, levels, strict)))


def factor(x: Any, levels: Any = None, labels: Any = None, *, ordered: Any = None) -> Transform:
    """R: ``factor``."""
    x = column(x)
    found = x.levels() if levels is None else _distinct("levels", levels)
    is_ordered = _kind(x) == "ordered" if ordered is None else kinds.flag("ordered", ordered)
    return partial(recoded, found, levels is None, _labelled(found, labels, is_ordered))


def ordered(x: Any, levels: Any = None, labels: Any = None) -> Transform:
    """R: ``ordered``."""
    return factor(x, levels, labels, ordered=True)


def _kind(x: Sample) -> str | None:
    return getattr(x.value, "kind", None)


def _distinct(name: str, values: Any) -> tuple[Any, ...]:
    values = tuple(int(v) if isinstance(v, float) and v.is_integer() else v for v in items(name, values))
    if len(set(map(kinds.label, values))) < len(values):
        raise Error(f"{name} must not repeat a value.")
    return values


def _labelled(levels: tuple[Any, ...], labels: Any, is_ordered: bool) -> Factor:
    """A factor with one row for each level, under its new label. Equal labels merge their levels."""
    kind: Any = "ordered" if is_ordered else "factor"
    if labels is None:
        return Factor(np.arange(len(levels)), levels, kind)
    texts = [kinds.label(text) for text in items("labels", labels)]
    if len(texts) == 1 and len(levels) > 1:
        texts = [f"{texts[0]}{number}" for number in range(1, len(levels) + 1)]
    if len(texts) != len(levels):
        raise Error(f"There are {len(texts)} labels for {len(levels)} levels. Give one for each.")
    return replace(text_factor(np.arange(len(levels)), texts), kind=kind)


def relevel(x: Any, ref: Any) -> Transform:
    """R: ``relevel``. As there, a number is a place among the levels, counted from 1."""
    if _kind(column(x)) == "ordered":
        raise Error("An ordered factor has no reference level. Use relevel(factor(x, ordered=FALSE), ...).")
    levels = x.value.levels if _kind(x) == "factor" else _unambiguous_levels(x)
    if isinstance(ref, float) and ref.is_integer() and 1 <= ref <= len(levels):
        at = int(ref) - 1
    else:
        at = level_position(tuple(map(kinds.label, levels)), ref, first=1)
    if _kind(x) == "factor":  # the transform must not store categories that no row has
        return partial(led_by, levels[at])
    levels = (levels[at], *levels[:at], *levels[at + 1 :])
    return partial(recoded, levels, True, _labelled(levels, None, False))


def led_by(first: Any, x: Factor) -> Factor:
    levels = (first, *(level for level in x.levels if kinds.label(level) != kinds.label(first)))
    return Factor(_codes(x, levels), levels, "factor")


def _unambiguous_levels(x: Sample) -> tuple[Any, ...]:
    levels = x.levels()
    refuse_lookalikes(x.value, levels)
    return levels


def with_contrast(
    data: Any, contrast: Any = None, levels: Any = None, *, base: Any = None, how_many: Any = None
) -> Transform:
    """patsy and R: ``C``. ``base`` is the place of the reference level, counted from 1."""
    if isinstance(contrast, tuple):
        contrast = own_contrasts([[value] for value in contrast])
    if how_many is not None:
        if not (isinstance(contrast, Contrast) and contrast.kind == "Matrix"):
            raise Error("how.many goes with a contrast matrix of your own. Leave it out.")
        contrast = Contrast("Matrix", contrast.option._replace(how_many=kinds.count("how.many", how_many)))
    if contrast is not None and not isinstance(contrast, Contrast):
        raise Error(
            f"The contrast must be Treatment, Sum, Helmert, Poly or a matrix, not {kinds.describe(contrast)}."
        )
    found = column(data).levels() if levels is None else _distinct("levels", levels)
    if base is not None:
        if contrast not in (None, Contrast("Treatment")) or kinds.count("base", base) > len(found):
            raise Error(f"base goes with treatment contrasts, and must be a place from 1 to {len(found)}.")
        contrast = Contrast("Treatment", kinds.label(found[int(base) - 1]))
    like = replace(_labelled(found, None, _kind(column(data)) == "ordered"), contrast=contrast)
    return partial(recoded, found, True, like)


def interaction(x: Any, *others: Any, sep: Any = ".", drop: Any = True) -> Transform:
    """R: ``interaction``. Unused combinations are always dropped."""
    levels = [_unambiguous_levels(column(part)) for part in (x, *others)]
    if (size := math.prod(map(len, levels))) > _MAX_COMBINATIONS:
        raise Error(f"These factors have {size:,} combinations; a model may have {MAX_COLUMNS:,} columns.")
    kinds.flag("drop", drop)
    if not isinstance(sep, str):
        raise Error(f"sep must be text, not {kinds.describe(sep)}.")
    backwards = product(*([kinds.label(level) for level in part] for part in reversed(levels)))
    texts = [sep.join(reversed(combination)) for combination in backwards]
    if len(set(texts)) < len(texts):
        raise Error(f"Joined by {sep!r}, different combinations get the same label. Choose another sep=.")
    return partial(crossed, levels, tuple(texts))


def crossed(levels: list[tuple[Any, ...]], labels: tuple[str, ...], *parts: Any) -> Factor:
    codes, stride, absent = 0, 1, False
    for part, part_levels in zip(parts, levels, strict=True):
        part_codes = _codes(part, part_levels).astype(np.intp)
        codes, absent = codes + stride * part_codes, absent | (part_codes < 0)
        stride *= len(part_levels)
    return Factor(np.where(absent, -1, codes), labels, "factor")


def i(factor_var: Any, var: Any = None, ref: Any = None, *, ref2: Any = None) -> Transform:
    """R: ``fixest::i``. With only factors and no reference it is a factor, and is coded as any other is."""
    if ref is None and not isinstance(var, Sample):
        var, ref = None, var
    samples = [column(factor_var)] if var is None else [column(factor_var), column(var)]
    if samples[-1].origin.node.start < factor_var.origin.node.start:
        raise Error("i() takes the factor first, and then the variable that multiplies it.")
    has_slope = var is not None and _kind(var) not in ("text", "factor", "ordered")
    slope = f":{samples.pop().origin.name}" if has_slope else ""
    if ref2 is not None and len(samples) == 1:
        raise Error("ref2 is a level of a second factor, as in i(year, factor(g), ref2=1).")
    factors = tuple(Variable(x.origin.name, x.origin.reads, _unambiguous_levels(x)) for x in samples)
    levels = ([f"{each.name}::{level}" for level in each.labels] for each in factors)
    cells = tuple(":".join(cell) + slope for cell in product(*levels))
    if ref is None and ref2 is None and not has_slope:
        return partial(indicators, factors, cells, None)
    kept = np.flatnonzero(list(map(all, product(*map(_not_references, factors, samples, (ref, ref2))))))
    require_room(len(kinds.missing(factor_var.value)), len(kept))
    if _kind(factor_var) != "text" and (share := factor_var.map(kinds.missing).moments()[1]):
        warn(
            f"{factors[0].name} is missing in {100 * share:.3g}% of the rows, so i() drops them. If those "
            "are never-treated units, keep them as controls: fill in -1000, and write ref=c(-1, -1000)."
        )
    return partial(indicators, factors, cells, kept)


def _not_references(of: Variable, x: Sample, ref: Any) -> list[bool]:
    """For each level, whether it gets a column. ``ref=TRUE`` is the first level."""
    given: Any = () if ref is None else of.labels[:1] if ref is True else items("ref", ref)
    if _kind(x) in ("datetime", "duration") and all(isinstance(each, float) for each in given):
        given = replace(x.value, days=np.array(given)).to_pandas()
    if not (references := set(map(kinds.label, given))) < set(of.labels):
        rule = f"The references must be levels of {of.name}, and leave at least one other"
        raise Error(f"{rule}, but they are {kinds.describe(ref)}. The levels are {listing(of.labels, 30)}.")
    return [level not in references for level in of.labels]


def indicators(factors: tuple[Variable, ...], cells: tuple[str, ...], kept: Any, *parts: Any) -> Any:
    """The columns of the ``kept`` cells, or else a factor. The last factor's level changes fastest."""
    cell = crossed([each.labels for each in factors[::-1]], cells, *parts[: len(factors)][::-1])
    if kept is None:
        return cell
    slope = kinds.vector(parts[-1]) if len(parts) > len(factors) else 1.0
    matrix = np.where(np.equal.outer(kept, cell.codes), slope, 0.0).T
    matrix[kinds.missing(cell) | np.isnan(slope)] = np.nan
    return kinds.Basis(matrix, tuple(cells[at] for at in kept))


def cut(
    x: Any,
    breaks: Any,
    labels: Any = None,
    include_lowest: Any = False,
    right: Any = True,
    dig_lab: Any = 3.0,
    ordered_result: Any = False,
) -> Transform:
    """R: ``cut``."""
    x, edges = numeric(x), np.sort(kinds.constants("breaks", breaks))
    if len(edges) == 1:
        intervals = kinds.count("The number of intervals", edges[0], 2)
        require_room(0, intervals)
        low, high = x.extremes()
        margin = (high - low or abs(low) or 1) / _CUT_MARGIN_DIVISOR
        edges = np.linspace(*((low, high) if high > low else (low - margin, high + margin)), intervals + 1)
        edges[[0, -1]] = low - margin, high + margin
    if len(edges) < 2 or (edges[1:] == edges[:-1]).any():
        raise Error("breaks must be a number of intervals, or two or more different numbers.")
    right, closed = kinds.flag("right", right), kinds.flag("include.lowest", include_lowest)
    digits, is_ordered = kinds.count("dig.lab", dig_lab), kinds.flag("ordered_result", ordered_result)
    if labels is False:
        return partial(binned, edges, right, closed, None)
    like = _labelled(_interval_labels(edges, right, closed, digits), labels, is_ordered)
    return partial(binned, edges, right, closed, like)


def _interval_labels(edges: Vector, right: bool, closed: bool, digits: int) -> tuple[str, ...]:
    for shown in range(min(digits, _MAX_DIGITS), _MAX_DIGITS + 1):
        texts = [_INFINITE.get(edge, f"{edge + 0:.{shown}g}") for edge in edges]
        if len(set(texts)) == len(texts):
            break
    labels = [f"({a},{b}]" if right else f"[{a},{b})" for a, b in pairwise(texts)]
    if closed:
        outer = 0 if right else -1
        labels[outer] = f"[{labels[outer][1:-1]}]"
    return tuple(labels)


def binned(edges: Vector, right: bool, closed: bool, like: Factor | None, x: Any) -> Any:
    values, last = kinds.vector(x), len(edges) - 2
    bins = np.searchsorted(edges, values, side="left" if right else "right") - 1
    if closed:
        bins[values == edges[0 if right else -1]] = 0 if right else last
    bins[bins > last] = -1
    if like is None:
        return np.where(bins < 0, np.nan, bins + 1.0)
    return replace(like, codes=np.append(like.codes, -1).take(bins))


def as_numeric(x: Any) -> Any:
    """R: ``as.numeric``. Text is read as numbers; a factor gives the place of each level."""
    if not isinstance(x, Sample):
        return as_numbers(x)
    return partial(level_numbers, x.value.levels) if _kind(x) in ("factor", "ordered") else as_numbers


def level_numbers(levels: tuple[Any, ...], x: Any) -> Vector:
    codes = _codes(x, levels)
    return np.where(codes < 0, np.nan, codes + 1.0)


def as_numbers(x: Any) -> Any:
    if isinstance(x, Factor) and x.kind == "text":
        parsed = pd.to_numeric(np.array(x.levels, dtype=object), errors="coerce")
        return x.by_row(parsed.astype(float), np.nan)
    return elementwise(np.positive, x)


def as_integer(x: Any) -> Any:
    """R: ``as.integer``."""
    learnt = as_numeric(x)
    return partial(truncated, learnt) if callable(learnt) else elementwise(np.trunc, learnt)


def truncated(transform: Transform, x: Any) -> Any:
    return elementwise(np.trunc, transform(x))


def as_character(x: Any) -> Factor:
    """R: ``as.character``."""
    values = kinds.as_factor(x)
    return text_factor(values.codes, list(values.labels))
