"""The exact table of tools by models. Each pair gives an answer, unless it is listed with its reason."""

import numpy as np
import pandas as pd
import pytest
from tools_and_models import MODELS, TOOLS, fitted

import formulasmooth as fs

LOCAL = {"loess", "locpoly", "spline", "knn"}
NO_LIKELIHOOD = {"lda", "qda", "knn classes"}
CLASSIFIERS = {"logistic", "multinomial", "ordinal", "clmm", "ordinal gam", "multinomial gam", *NO_LIKELIHOOD}
JOINT = {"zero=", "beta", "gam, dispersion=", "gamma glmer"}
CORRELATED = {"gls", "gee", "lmer, correlation=", "gam, correlation="}
SURVIVAL = {"coxph", "penalised coxph", "survreg", "clogit"}
NOT_LEAST_SQUARES = set(MODELS) - {"lm", "absorbed", "absorbed slopes", "survfit"}

# Each of these maps a phrase of the reason to the models that give it.
CHOSEN = {"The same data chose its columns": {"lasso"}}
NO_RESPONSE = {"no response|needs a model with a response": {"density"}}
NOT_MAXIMISED = {"does not fit the classes' probabilities by maximum likelihood": NO_LIKELIHOOD}
DESCRIBES = {"It only describes each group": {"survfit"}}
NO_COEFFICIENTS = (
    {"does not estimate an effect for each term": {*LOCAL, "density"}} | NOT_MAXIMISED | DESCRIBES
)
NO_ERRORS = NO_COEFFICIENTS | CHOSEN
NO_TESTS = CHOSEN | NOT_MAXIMISED | NO_RESPONSE
NO_TERM_TESTS = NO_TESTS | {"penalty biases every coefficient": {"ridge"}, "has no separate terms": LOCAL}
INTERPOLATES = {"passes through as many rows as it has coefficients": {"rq"}}
ENDOGENOUS = {"errors move with its endogenous terms": {"instruments"}}
NO_HAT_VALUES = INTERPOLATES | NO_RESPONSE | {"no row has a weight in its own fit": {"lda", "qda"}}

REFUSED = {
    "fit.hatvalues": NO_HAT_VALUES,
    "fit.edf": NO_RESPONSE,
    "fit.confint": NO_ERRORS,
    "cov=": NO_ERRORS
    | {
        "neither a row nor part of a group has a score": {"glmer", "gamma glmer", "clmm"},
        "cannot be taken one by one": CORRELATED,
    },
    "cluster=": NO_ERRORS,
    "strata=": NO_ERRORS,
    "exponentiate=": NO_COEFFICIENTS,
    "interval=": CHOSEN,
    "fit.influence": NO_HAT_VALUES,
    "fit.simulate": {
        "assumes nothing of the spread": {"rq"},
        "how rows are censored": SURVIVAL,
        "has no likelihood": {"gee"},
    }
    | ENDOGENOUS,
    "rows=False": {"predicts from its rows": {*LOCAL, "knn classes", "density", "survfit"}},
    "anova": NO_TERM_TESTS,
    "anova of two": NO_TESTS,
    "drop1": NO_TERM_TESTS,
    "add1": NO_TERM_TESTS,
    "step": NO_TERM_TESTS
    | {
        "has no likelihood": {"gee"},
        "maximises no likelihood": {"rlm"},
        "Two stages have no": {"instruments"},
    },
    "subsets": {"ranks and bounds models by their sums of squares": NOT_LEAST_SQUARES},
    "linear_hypothesis": NO_ERRORS,
    "delta_method": NO_ERRORS,
    "vif": NO_ERRORS,
    "boxcox": {"the likelihood of independent normal errors": NOT_LEAST_SQUARES},
    "specification_tests": {"null distributions are those of its residuals": NOT_LEAST_SQUARES},
    "means": NO_RESPONSE,
    "contrasts": NO_RESPONSE,
    "slopes": NO_RESPONSE | {"is a step function of x": {"knn", "knn classes"}},
    "compare": NO_RESPONSE,
    "cross_validate": NO_RESPONSE,
    "bias_variance": INTERPOLATES
    | ENDOGENOUS
    | {
        "linear in the response": {
            "glm",
            "absorbed glm",
            "logistic gam",
            "absorbed gam",
            "glmer",
            "gee",
            "lasso",
            "density",
            *JOINT,
            *SURVIVAL,
            *CLASSIFIERS,
        },
        "Each group has its own": {"lmer", "gamm", "lmer, correlation="},
        "not independent with one variance": {"gls", "gam, correlation="},
    },
    "coef_table": NO_COEFFICIENTS,
}
NEED_A_MODEL = {"fit.hatvalues", "fit.edf", "fit.influence", "anova of two", *set(TOOLS) & set(fs.__all__)}
# These pairs have a meaning, but the package does not offer them.
NOT_OFFERED = {
    "interval=": {"has no argument 'interval'": {*CLASSIFIERS, "density"}, "has no 'predict'": {"survfit"}},
    "fit.influence": {"has no 'influence'": CLASSIFIERS - {"lda", "qda"}},
    "fit.simulate": {"has no 'simulate'": {"density", "survfit"}},
    "subsets": {"cannot search a fit with absorbed factors": {"absorbed", "absorbed slopes"}},
    "specification_tests": {"need a column for each level": {"absorbed", "absorbed slopes"}},
}


def refusal(tool, model):
    """A phrase of the error that the pair must give, or None if it must answer."""
    if model == "survfit" and tool in NEED_A_MODEL:
        return "It only describes each group"
    listed = REFUSED.get(tool, {}) | NOT_OFFERED.get(tool, {})
    return next((phrase for phrase, models in listed.items() if model in models), None)


@pytest.mark.filterwarnings("ignore::formulasmooth.FitWarning")
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("tool", TOOLS)
def test_each_tool_answers_or_gives_its_reason(tool, model):
    if phrase := refusal(tool, model):
        with pytest.raises(fs.Error, match=phrase):
            TOOLS[tool](fitted(model))
    elif isinstance(answer := TOOLS[tool](fitted(model)), pd.DataFrame | pd.Series):
        assert np.isfinite(pd.DataFrame(answer).select_dtypes("number")).any(axis=None)


def test_the_table_names_only_these_tools_and_models():
    for table in (REFUSED, NOT_OFFERED):
        assert set(table) <= set(TOOLS)
        assert all(models <= set(MODELS) for reasons in table.values() for models in reasons.values())
