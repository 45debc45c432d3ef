"""R-style regression and smoothing from formulas, with hat values and effective df."""

import inspect as _inspect
import typing as _typing

from formulasmooth import datasets
from formulasmooth._base.errors import Error, FitWarning
from formulasmooth._base.public import public as _public
from formulasmooth._base.remedies import Undefined as _Undefined
from formulasmooth._base.remedies import remedy as _remedy
from formulasmooth._loading.load import load
from formulasmooth._models.classify.model import classify
from formulasmooth._models.classify.result import ClassifierFit
from formulasmooth._models.density.model import density
from formulasmooth._models.density.result import DensityFit
from formulasmooth._models.gam.model import gam
from formulasmooth._models.gam.result import AdditiveFit
from formulasmooth._models.glm.model import glm
from formulasmooth._models.glm.result import GlmFit
from formulasmooth._models.knn.model import knn
from formulasmooth._models.lasso.model import lasso
from formulasmooth._models.lasso.result import LassoFit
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
from formulasmooth._results.basis import BasisFit
from formulasmooth._results.fit import Fit
from formulasmooth._results.regression import Regression
from formulasmooth._results.smooth import SmoothFit
from formulasmooth._smoothing.protocol import Smoother
from formulasmooth._smoothing.tunable import Tunable
from formulasmooth._tools.boxcox import BoxCox, boxcox
from formulasmooth._tools.coef_table import coef_table
from formulasmooth._tools.contract import check_smoother
from formulasmooth._tools.explore import explore
from formulasmooth._tools.inference.add1 import add1
from formulasmooth._tools.inference.alias import alias
from formulasmooth._tools.inference.anova import anova
from formulasmooth._tools.inference.concurvity import concurvity
from formulasmooth._tools.inference.delta_method import delta_method
from formulasmooth._tools.inference.drop1 import drop1
from formulasmooth._tools.inference.linear_hypothesis import linear_hypothesis
from formulasmooth._tools.inference.specification_tests import specification_tests
from formulasmooth._tools.inference.step import step
from formulasmooth._tools.inference.vif import vif
from formulasmooth._tools.marginal.contrasts import contrasts
from formulasmooth._tools.marginal.means import means
from formulasmooth._tools.marginal.slopes import slopes
from formulasmooth._tools.model_matrix import model_matrix
from formulasmooth._tools.overlay import overlay
from formulasmooth._tools.resampling.bootstrap import bootstrap
from formulasmooth._tools.resampling.result import Bootstrap
from formulasmooth._tools.subsets.table import Subsets, subsets
from formulasmooth._tools.validation.bias_variance import bias_variance
from formulasmooth._tools.validation.compare import compare
from formulasmooth._tools.validation.cross_validate import cross_validate

__all__ = [
    "lm", "ridge", "knn", "locpoly", "loess", "smooth_spline", "gam", "glm", "classify", "density",
    "model_matrix", "anova", "drop1", "step", "vif", "linear_hypothesis", "specification_tests", "coef_table",
    "compare", "cross_validate", "bias_variance", "overlay", "explore", "datasets", "Error", "FitWarning",
    "Fit", "Regression", "SmoothFit", "BasisFit", "LinearFit", "RidgeFit", "GlmFit", "AdditiveFit",
    "ClassifierFit", "DensityFit", "Smoother", "Tunable", "fit_smoother", "check_smoother",
    "means", "contrasts", "slopes", "concurvity",
    "add1", "alias", "boxcox", "BoxCox", "bootstrap", "Bootstrap", "delta_method",
    "lmer", "glmer", "MixedFit",
    "rlm", "RobustFit", "rq", "QuantileFit", "lasso", "LassoFit", "subsets", "Subsets", "load",
]  # fmt: skip

__version__ = "0.1.0"

for _name in __all__:
    if _inspect.isfunction(globals()[_name]):
        globals()[_name] = _public(globals()[_name])
        globals()[_name].__module__ = __name__  # where pickle finds it

if not _typing.TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> _typing.NoReturn:
        advice = "" if name.startswith("_") else _remedy(f"fs.{name}", [f"fs.{known}" for known in __all__])
        raise _Undefined(f"formulasmooth has no {name!r}.{advice}")
