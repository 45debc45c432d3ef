"""What the name of a model in a file stands for."""

from collections.abc import Callable
from typing import Any

from formulasmooth._families import Family
from formulasmooth._families.censored import SurvivalFamily
from formulasmooth._formula import Design
from formulasmooth._models.absorbed.marginal import OnGroupedParts
from formulasmooth._models.absorbed.state import absorbing
from formulasmooth._models.classify import model as classify
from formulasmooth._models.density.model import density
from formulasmooth._models.gam import state as additive
from formulasmooth._models.gam.model import gam
from formulasmooth._models.glm.model import glm
from formulasmooth._models.joint.state import jointly
from formulasmooth._models.knn.model import knn
from formulasmooth._models.lasso import model as lasso
from formulasmooth._models.linear import ridge
from formulasmooth._models.linear.instruments import TWO_STAGES
from formulasmooth._models.linear.lm import lm
from formulasmooth._models.local.locpoly import locpoly
from formulasmooth._models.local.loess import loess
from formulasmooth._models.mixed import gee, gls, model as mixed
from formulasmooth._models.quantile import state as quantile
from formulasmooth._models.quantile.model import rq
from formulasmooth._models.robust import model as robust
from formulasmooth._models.smoothing import fit_smoother
from formulasmooth._models.spline.model import smooth_spline
from formulasmooth._models.survival import state as survival
from formulasmooth._models.survival.functions import clogit, coxph, survreg
from formulasmooth._models.survival.survfit import survfit
from formulasmooth._state import Call, Method
from formulasmooth._state.projection import LEAST_SQUARES, MAXIMUM_LIKELIHOOD

_REGRESSIONS = lm, ridge.ridge, lasso.lasso, robust.rlm, rq, glm, gam
_CORRELATED = mixed.lmer, mixed.glmer, gls.gls, gee.gee
_SMOOTHERS = knn, locpoly, loess, smooth_spline, fit_smoother
_OTHERS = classify.classify, density, coxph, survreg, clogit, survfit
MODELS: dict[str, Any] = {
    model.__name__: model for model in _REGRESSIONS + _CORRELATED + _SMOOTHERS + _OTHERS
}
# The method of each model whose predictor is saved, if its call alone decides that.
METHODS: dict[str, Callable[[Call], Method]] = {
    "lm": lambda _: LEAST_SQUARES,
    "ridge": lambda _: ridge.METHOD,
    "glm": lambda _: MAXIMUM_LIKELIHOOD,
    "lmer": lambda _: mixed.LINEAR,
    "glmer": lambda _: mixed.GENERALISED,
    "gls": lambda _: gls.METHOD,
    "gee": lambda _: gee.METHOD,
    "rlm": robust.method_of,
    "rq": quantile.method_of,
    "lasso": lasso.method_of,
}


def method_of(call: Call, family: Family, design: Design) -> Method:
    """The traits and refusals of a saved fit, which are always those of this version."""
    if call.function is classify.classify:
        return classify.method_of(call, design)
    if isinstance(family, SurvivalFamily):
        return survival.method_of(family, design)
    if call.function is gam:
        method = additive.method_of(family, design)
        return jointly(method) if family.is_joint else method
    method = TWO_STAGES if design.parsed.instruments else METHODS[call.function.__name__](call)
    if family.is_joint:
        return jointly(absorbing(method, OnGroupedParts) if design.absorbed else method)
    return absorbing(method) if design.absorbed else method
