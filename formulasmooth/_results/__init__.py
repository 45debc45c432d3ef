"""The result classes that several models share. They put labels on a ``FitState``."""

from formulasmooth._results.basis import BasisFit
from formulasmooth._results.fit import Fit, Undefined, augmented, tuning_value
from formulasmooth._results.regression import GLANCE, Regression, tuning_table
from formulasmooth._results.summary_blocks import correlation_notes, leverage_summary, residual_summary
