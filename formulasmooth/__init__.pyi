# The public names, for type checkers and editors, and for __init__.py, which imports each at its first use.

from formulasmooth import datasets as datasets
from formulasmooth._base.errors import Error as Error, FitWarning as FitWarning
from formulasmooth._loading.load import load as load
from formulasmooth._models.classify.model import classify as classify
from formulasmooth._models.classify.result import ClassifierFit as ClassifierFit
from formulasmooth._models.density.model import DensityFit as DensityFit, density as density
from formulasmooth._models.gam.model import gam as gam
from formulasmooth._models.gam.result import AdditiveFit as AdditiveFit
from formulasmooth._models.glm.model import glm as glm
from formulasmooth._models.glm.result import GlmFit as GlmFit
from formulasmooth._models.knn.model import knn as knn
from formulasmooth._models.lasso.model import LassoFit as LassoFit, lasso as lasso
from formulasmooth._models.linear.lm import LinearFit as LinearFit, lm as lm
from formulasmooth._models.linear.ridge import RidgeFit as RidgeFit, ridge as ridge
from formulasmooth._models.local.locpoly import locpoly as locpoly
from formulasmooth._models.local.loess import loess as loess
from formulasmooth._models.mixed.gee import GeeFit as GeeFit, gee as gee
from formulasmooth._models.mixed.gls import GlsFit as GlsFit, gls as gls
from formulasmooth._models.mixed.model import glmer as glmer, lmer as lmer
from formulasmooth._models.mixed.result import MixedFit as MixedFit
from formulasmooth._models.quantile.model import QuantileFit as QuantileFit, rq as rq
from formulasmooth._models.robust.model import RobustFit as RobustFit, rlm as rlm
from formulasmooth._models.smoothing import fit_smoother as fit_smoother
from formulasmooth._models.spline.model import smooth_spline as smooth_spline
from formulasmooth._models.survival.functions import clogit as clogit, coxph as coxph, survreg as survreg
from formulasmooth._models.survival.result import SurvivalFit as SurvivalFit
from formulasmooth._models.survival.survfit import SurvivalCurves as SurvivalCurves, survfit as survfit
from formulasmooth._results.basis import BasisFit as BasisFit
from formulasmooth._results.fit import Fit as Fit
from formulasmooth._results.regression import Regression as Regression
from formulasmooth._results.smooth import SmoothFit as SmoothFit
from formulasmooth._smoothing.protocol import Smoother as Smoother, Tunable as Tunable
from formulasmooth._tools.boxcox import BoxCox as BoxCox, boxcox as boxcox
from formulasmooth._tools.coef_table import coef_table as coef_table
from formulasmooth._tools.contract import check_smoother as check_smoother
from formulasmooth._tools.explore import explore as explore
from formulasmooth._tools.inference.anova import anova as anova
from formulasmooth._tools.inference.collinearity import (
    alias as alias,
    concurvity as concurvity,
    vif as vif,
)
from formulasmooth._tools.inference.linear_hypothesis import (
    delta_method as delta_method,
    linear_hypothesis as linear_hypothesis,
)
from formulasmooth._tools.inference.single_terms import add1 as add1, drop1 as drop1
from formulasmooth._tools.inference.specification_tests import specification_tests as specification_tests
from formulasmooth._tools.inference.step import step as step
from formulasmooth._tools.marginal.contrasts import contrasts as contrasts
from formulasmooth._tools.marginal.means import means as means
from formulasmooth._tools.marginal.slopes import slopes as slopes
from formulasmooth._tools.model_matrix import model_matrix as model_matrix
from formulasmooth._tools.overlay import overlay as overlay
from formulasmooth._tools.resampling.bootstrap import Bootstrap as Bootstrap, bootstrap as bootstrap
from formulasmooth._tools.subsets.table import Subsets as Subsets, subsets as subsets
from formulasmooth._tools.validation.bias_variance import bias_variance as bias_variance
from formulasmooth._tools.validation.cross_validate import (
    compare as compare,
    cross_validate as cross_validate,
)

__version__: str
