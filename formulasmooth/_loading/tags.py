"""Every name that a saved file can hold for a part of this package. No tag or field is ever renamed."""

from dataclasses import replace
from functools import partial
from inspect import signature
from typing import Any

import pandas as pd

from formulasmooth._families import Family, JointFamily, Link
from formulasmooth._families.censored import SurvivalFamily
from formulasmooth._families.names import FAMILIES, family_named
from formulasmooth._formula import ColumnType, Factor, Grouping, Part, RandomTerm, Smooth, TermBlock, Variable
from formulasmooth._formula.contrasts import Coding, Contrast, OwnContrasts
from formulasmooth._formula.functions import factors, polynomials, splines, summaries, survival
from formulasmooth._loading.predictors import PREDICTORS
from formulasmooth._models.lasso.tuning import Validated
from formulasmooth._report.anova_table import AnovaTable
from formulasmooth._report.leverage import Leverage
from formulasmooth._saving import codec
from formulasmooth._saving.codec import Record
from formulasmooth._saving.source import UnsavedWeights
from formulasmooth._saving.values import VALUES
from formulasmooth._smoothing.tuning import DefaultNumber, DefaultText, Search, TuningChoice
from formulasmooth._state import RowAccount, Selection, Totals, Tuning
from formulasmooth._state.statistics import NominalFamily
from formulasmooth._tools.inference.step import step
from formulasmooth._tools.subsets.table import chosen

# The transforms that a formula learns, and the searches that choose terms.
FUNCTIONS = {
    "shift_and_scale": summaries.shifted,
    "polynomials": polynomials.polynomial_basis,
    "b_splines": splines.b_splines,
    "cubic_splines": splines.cubic_splines,
    "recode": factors.recoded,
    "put_first": factors.led_by,
    "cross": factors.crossed,
    "indicators": factors.indicators,
    "bin": factors.binned,
    "level_numbers": factors.level_numbers,
    "as_numbers": factors.as_numbers,
    "truncate": factors.truncated,
    "survival_times": survival.survival_times,
    "step": step,
    "subsets": chosen,
}

MOST_DEGREE = 1024  # of a polynomial. That power of 2 overflows


def applied(function: Any, arguments: dict[str, Any]) -> Any:
    """A learnt transform. Its degree sets the size of its result, so that is checked first."""
    if function is splines.b_splines:
        degree, count = arguments["degree"], len(arguments["coefficients"])
        if count != len(arguments["inner"]) + degree + 1:
            raise ValueError(f"a spline of degree {degree:,} has only {count} coefficients")
    elif function is polynomials.polynomial_basis and arguments["degree"] > MOST_DEGREE:
        raise ValueError(f"a polynomial has the degree {arguments['degree']:,}")
    return partial(function, *signature(function).bind_partial(**arguments).args)


def _split_applied(own: Any) -> tuple[Any, dict[str, Any]]:
    return own.func, dict(signature(own.func).bind_partial(*own.args).arguments)


def _split_family(own: Family) -> tuple[Any, ...]:
    theta, power = getattr(own, "theta", None), own.given.get("power")
    return own.name, own.link.name, theta, own.estimates_theta, power


def _split_table(table: AnovaTable) -> tuple[Any, ...]:
    return pd.DataFrame(table), *table.labelling()


def family_of(
    name: str, link: str, theta: float | None, estimates_theta: bool, power: float | None
) -> Family:
    """A family with its fitted theta, which may be infinite."""
    family: Any = family_named(name, link, power=power)
    return family if theta is None else replace(family, theta=theta, estimates_theta=estimates_theta)


LINKS = {link.name: link for family in FAMILIES.values() for link in family.links}
RECORDS = [
    Record("applied", partial, "function arguments", _split_applied, applied),
    Record("recurrence", polynomials.Recurrence, "centre unit n a b"),
    Record("factor", Factor, "codes levels kind column contrast"),
    Record("contrast", Contrast, "kind option"),
    Record("contrast_matrix", OwnContrasts, "rows names levels how_many"),
    Record("column_type", ColumnType, "kind epsilon zone levels"),
    Record("variable", Variable, "name sources levels contrast suffixes"),
    Record("term", TermBlock, "start parts"),
    Record("term_part", Part, "name suffixes coding"),
    Record("coding", Coding, "suffixes reference matrix"),
    Record("smooth", Smooth, "name kind variables by bases sizes fx sp edf part"),
    Record("grouping", Grouping),
    Record("random_term", RandomTerm, "grouping column_names intercept variables blocks"),
    Record(
        "default",
        (DefaultText, DefaultNumber),
        "value",
        lambda own: [float(own) if isinstance(own, float) else str(own)],
        lambda own: DefaultText(own) if isinstance(own, str) else DefaultNumber(own),
    ),
    Record("tuning", TuningChoice, "argument value chosen_by search edge remarks"),
    Record("tuning_report", Tuning),
    Record("search", Search, "values edf loocv gcv rss auto"),
    Record("validation", Validated, "penalty edf cv std_error"),
    Record("selection", Selection, "search start scope options path"),
    Record("table", AnovaTable, "frame heading notes titles", _split_table, AnovaTable.of),
    Record("leverage", Leverage, "cutoff count_above highest most_influential"),
    Record("tally", RowAccount),
    Record("weight_totals", Totals),
    Record("unsaved_weights", UnsavedWeights, ""),
    Record("survival_family", SurvivalFamily),
    Record("joint_family", JointFamily),
    Record("family", Family, "name link theta estimates_theta power", _split_family, family_of),
    Record("link", Link, "name", join=lambda name: LINKS[name]()),
    Record("distribution", NominalFamily),
]

codec.FUNCTIONS.update(FUNCTIONS)  # type: ignore[arg-type]
codec.RECORDS.update((record.tag, record) for record in (*RECORDS, *PREDICTORS, *VALUES))
