"""Every name that a saved file can hold for a part of this package. A tag and its fields never change."""

from functools import partial
from typing import Any

import pandas as pd

from formulasmooth._formula.blocks import Part, TermBlock
from formulasmooth._formula.columns import ColumnType
from formulasmooth._formula.contrasts import Coding, Contrast, OwnContrasts
from formulasmooth._formula.functions.factors import (
    _as_numbers,
    _binned,
    _crossed,
    _led_by,
    _places,
    _recoded,
    _truncated,
)
from formulasmooth._formula.functions.polynomials import _polynomials, _Recurrence
from formulasmooth._formula.functions.splines import _cubic, _evaluate
from formulasmooth._formula.functions.summaries import _shifted
from formulasmooth._formula.groups import Grouping, RandomTerm
from formulasmooth._formula.smooths import Smooth
from formulasmooth._formula.values import Factor
from formulasmooth._formula.variables import Variable
from formulasmooth._loading.solution import solution_of
from formulasmooth._models.classify.model import classify
from formulasmooth._models.classify.result import ClassifierFit
from formulasmooth._models.density.model import density
from formulasmooth._models.density.result import DensityFit
from formulasmooth._models.gam.bases.piecewise import Piecewise
from formulasmooth._models.gam.bases.random_effects import Indicators
from formulasmooth._models.gam.bases.tensor import Products
from formulasmooth._models.gam.bases.thin_plate import Radial
from formulasmooth._models.gam.model import gam
from formulasmooth._models.gam.result import AdditiveFit
from formulasmooth._models.glm.model import glm
from formulasmooth._models.glm.result import GlmFit
from formulasmooth._models.knn.model import knn
from formulasmooth._models.lasso.model import lasso
from formulasmooth._models.lasso.result import LassoFit
from formulasmooth._models.lasso.tuning import Validated
from formulasmooth._models.linear.lm import lm
from formulasmooth._models.linear.result import LinearFit
from formulasmooth._models.linear.ridge import ridge
from formulasmooth._models.linear.ridge_result import RidgeFit
from formulasmooth._models.local.locpoly import locpoly
from formulasmooth._models.local.loess import loess
from formulasmooth._models.mixed.model import glmer, lmer
from formulasmooth._models.mixed.result import MixedFit
from formulasmooth._models.quantile.model import QuantileFit, rq
from formulasmooth._models.robust.model import rlm
from formulasmooth._models.robust.result import RobustFit
from formulasmooth._models.smoothing import fit_smoother
from formulasmooth._models.spline.model import smooth_spline
from formulasmooth._numerics.splines import Knots
from formulasmooth._report.anova_table import AnovaTable
from formulasmooth._report.leverage import Leverage
from formulasmooth._results.smooth import SmoothFit
from formulasmooth._saving import codec
from formulasmooth._saving.absent import Absent
from formulasmooth._saving.codec import Record
from formulasmooth._saving.values import VALUES
from formulasmooth._smoothing.tuning import DefaultNumber, DefaultText, Search, Tuned
from formulasmooth._state.coefficients import BasisTerm
from formulasmooth._state.fit import FitState, Selection
from formulasmooth._tools.inference.step import step
from formulasmooth._tools.subsets.table import chosen

# Each model's function, and the class of its result.
MODELS = {
    "lm": (lm, LinearFit),
    "ridge": (ridge, RidgeFit),
    "glm": (glm, GlmFit),
    "gam": (gam, AdditiveFit),
    "lmer": (lmer, MixedFit),
    "glmer": (glmer, MixedFit),
    "rlm": (rlm, RobustFit),
    "rq": (rq, QuantileFit),
    "lasso": (lasso, LassoFit),
    "knn": (knn, SmoothFit),
    "locpoly": (locpoly, SmoothFit),
    "loess": (loess, SmoothFit),
    "smooth_spline": (smooth_spline, SmoothFit),
    "fit_smoother": (fit_smoother, SmoothFit),
    "classify": (classify, ClassifierFit),
    "density": (density, DensityFit),
}

# The transforms that a formula learns, and the searches that choose terms.
FUNCTIONS = {
    "shift_and_scale": _shifted,
    "polynomials": _polynomials,
    "b_splines": _evaluate,
    "cubic_splines": _cubic,
    "recode": _recoded,
    "put_first": _led_by,
    "cross": _crossed,
    "bin": _binned,
    "level_numbers": _places,
    "as_numbers": _as_numbers,
    "truncate": _truncated,
    "step": step,
    "subsets": chosen,
}

MOST_DEGREE = 1024  # of a polynomial. That power of 2 overflows


def _applied(function: Any, arguments: tuple[Any, ...]) -> Any:
    """A learnt transform. Its degree sets the size of its result, so that is checked first."""
    if function is _evaluate:
        _, inner, degree, coefficients, _ = arguments
        if len(coefficients) != len(inner) + degree + 1:
            raise ValueError(f"a spline of degree {degree:,} has only {len(coefficients)} coefficients")
    elif function is _polynomials and arguments[0] > MOST_DEGREE:
        raise ValueError(f"a polynomial has the degree {arguments[0]:,}")
    return partial(function, *arguments)


RECORDS = [
    Record("applied", partial, "function arguments", lambda own: (own.func, own.args), _applied),
    Record("recurrence", _Recurrence, "centre unit n a b"),
    Record("factor", Factor, "codes levels kind column contrast"),
    Record("contrast", Contrast, "kind option"),
    Record("contrast_matrix", OwnContrasts, "rows names levels how_many"),
    Record("column_type", ColumnType, "kind epsilon zone levels"),
    Record("variable", Variable, "name sources levels contrast suffixes"),
    Record("term", TermBlock, "start parts"),
    Record("term_part", Part, "name suffixes coding"),
    Record("coding", Coding, "suffixes reference matrix"),
    Record("smooth", Smooth, "name kind variables by bases sizes fx sp edf"),
    Record("grouping", Grouping, "name variables values pairs"),
    Record("random_term", RandomTerm, "grouping column_names intercept variables blocks"),
    Record(
        "default",
        (DefaultText, DefaultNumber),
        "value",
        lambda own: [float(own) if isinstance(own, float) else str(own)],
        lambda own: DefaultText(own) if isinstance(own, str) else DefaultNumber(own),
    ),
    Record(
        "tuning",
        Tuned,
        "argument value chosen_by search edge remarks",
        join=lambda argument, value, *how: Tuned(argument, value, Absent(), *how),  # type: ignore[arg-type]
    ),
    Record("search", Search, "values edf loocv gcv rss auto"),
    Record("validation", Validated, "penalty edf cv std_error"),
    Record("selection", Selection, "search start scope options path"),
    Record(
        "table",
        AnovaTable,
        "frame heading notes titles",
        lambda table: (pd.DataFrame(table), *table.labelling()),
        AnovaTable.of,
    ),
    Record("solution", FitState, "parts", lambda state: [solution_of(state)], dict),
    Record("curve", BasisTerm, "name variables columns smooth edf"),
    Record("leverage", Leverage, "cutoff count_above highest most_influential"),
    Record("knots", Knots, "at"),
    Record("piecewise_cubics", Piecewise, "knots local cyclic"),
    Record("thin_plate", Radial, "centre knots weights mixture"),
    Record("tensor_product", Products, "margins mixture"),
    Record("indicators", Indicators, "levels"),
]

codec.FUNCTIONS.update(FUNCTIONS)  # type: ignore[arg-type]
codec.RECORDS.update((record.tag, record) for record in (*RECORDS, *VALUES))
