"""R-style regression and smoothing from formulas, with hat values and effective df."""

from formulasmooth import datasets
from formulasmooth._compare.anova import anova
from formulasmooth._compare.bias_variance import bias_variance
from formulasmooth._compare.coef_table import coef_table
from formulasmooth._compare.compare import compare
from formulasmooth._compare.cross_validate import cross_validate
from formulasmooth._compare.drop1 import drop1
from formulasmooth._compare.explore import explore
from formulasmooth._compare.linear_hypothesis import linear_hypothesis
from formulasmooth._compare.overlay import overlay
from formulasmooth._compare.specification_tests import specification_tests
from formulasmooth._compare.step import step
from formulasmooth._compare.vif import vif
from formulasmooth._errors import Error, FitWarning
from formulasmooth._models.classify import classify
from formulasmooth._models.density import density
from formulasmooth._models.gam import gam
from formulasmooth._models.glm import glm
from formulasmooth._models.knn import knn
from formulasmooth._models.lm import lm
from formulasmooth._models.locpoly import locpoly
from formulasmooth._models.loess import loess
from formulasmooth._models.model_matrix import model_matrix
from formulasmooth._models.ridge import ridge
from formulasmooth._models.smooth_spline import smooth_spline

__all__ = [
    "lm", "ridge", "knn", "locpoly", "loess", "smooth_spline", "gam", "glm", "classify", "density",
    "model_matrix", "anova", "drop1", "step", "vif", "linear_hypothesis", "specification_tests", "coef_table",
    "compare", "cross_validate", "bias_variance", "overlay", "explore", "datasets", "Error", "FitWarning",
]  # fmt: skip
