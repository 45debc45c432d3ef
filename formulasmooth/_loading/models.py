"""What the name of a model in a file stands for."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from formulasmooth._families.censored import SurvivalFamily
from formulasmooth._families.family import Family
from formulasmooth._formula import Design
from formulasmooth._models.absorbed.marginal import OnGroupedParts
from formulasmooth._models.absorbed.state import absorbing
from formulasmooth._models.classify import model as classify
from formulasmooth._models.classify.result import ClassifierFit
from formulasmooth._models.density.model import density
from formulasmooth._models.density.result import DensityFit
from formulasmooth._models.gam import state as additive
from formulasmooth._models.gam.model import gam
from formulasmooth._models.gam.result import AdditiveFit
from formulasmooth._models.glm.model import glm
from formulasmooth._models.glm.result import GlmFit
from formulasmooth._models.joint.state import jointly
from formulasmooth._models.knn.model import knn
from formulasmooth._models.lasso import model as lasso
from formulasmooth._models.lasso.result import LassoFit
from formulasmooth._models.linear import ridge
from formulasmooth._models.linear.lm import lm
from formulasmooth._models.linear.result import LinearFit
from formulasmooth._models.linear.ridge import RidgeFit
from formulasmooth._models.local.locpoly import locpoly
from formulasmooth._models.local.loess import loess
from formulasmooth._models.mixed import model as mixed
from formulasmooth._models.mixed.result import MixedFit
from formulasmooth._models.quantile import state as quantile
from formulasmooth._models.quantile.model import QuantileFit, rq
from formulasmooth._models.robust import model as robust
from formulasmooth._models.robust.result import RobustFit
from formulasmooth._models.smoothing import fit_smoother
from formulasmooth._models.spline.model import smooth_spline
from formulasmooth._models.survival import state as survival
from formulasmooth._models.survival.functions import clogit, coxph, survreg
from formulasmooth._models.survival.result import SurvivalFit
from formulasmooth._models.survival.survfit import SurvivalCurves, survfit
from formulasmooth._results.smooth import SmoothFit
from formulasmooth._state.call import Call
from formulasmooth._state.method import Method
from formulasmooth._state.projection import LEAST_SQUARES, MAXIMUM_LIKELIHOOD

# Each model's function, the class of its result and, if its predictor is saved, its method for a call and
# a family.
MODELS: dict[str, tuple[Any, Any, Callable[[Call, Family], Method] | None]] = {
    "lm": (lm, LinearFit, lambda *_: LEAST_SQUARES),
    "ridge": (ridge.ridge, RidgeFit, lambda *_: ridge.METHOD),
    "glm": (glm, GlmFit, lambda *_: MAXIMUM_LIKELIHOOD),
    "gam": (gam, AdditiveFit, None),
    "lmer": (mixed.lmer, MixedFit, lambda *_: mixed.LINEAR),
    "glmer": (mixed.glmer, MixedFit, lambda *_: mixed.GENERALISED),
    "rlm": (robust.rlm, RobustFit, lambda call, _: robust.method_of(call)),
    "rq": (rq, QuantileFit, lambda call, _: quantile.method_of(call)),
    "lasso": (lasso.lasso, LassoFit, lambda call, _: lasso.method_of(call)),
    "classify": (classify.classify, ClassifierFit, None),
    "knn": (knn, SmoothFit, None),
    "locpoly": (locpoly, SmoothFit, None),
    "loess": (loess, SmoothFit, None),
    "smooth_spline": (smooth_spline, SmoothFit, None),
    "fit_smoother": (fit_smoother, SmoothFit, None),
    "density": (density, DensityFit, None),
    "survfit": (survfit, SurvivalCurves, None),
    **{own.__name__: (own, SurvivalFit, None) for own in (coxph, survreg, clogit)},
}


def method_of(call: Call, family: Family, design: Design) -> Method:
    """The traits and refusals of a saved fit, which are always those of this version."""
    if call.function is classify.classify:
        return classify.method_of(call, design)
    if isinstance(family, SurvivalFamily):
        return survival.method_of(family, design)
    describe = MODELS[call.function.__name__][2]
    if describe is None:  # that of a gam follows from its terms
        return (jointly if family.is_joint else replace)(additive.method_of(family, design))
    if family.is_joint and design.absorbed:
        return jointly(absorbing(describe(call, family), OnGroupedParts))
    method = jointly(describe(call, family)) if family.is_joint else describe(call, family)
    return absorbing(method) if design.absorbed else method
