"""The choices that several public calls share, as types. A test holds each equal to what is implemented."""

from typing import Literal

FamilyName = Literal[
    "gaussian", "binomial", "poisson", "gamma", "inverse_gaussian",
    "quasibinomial", "quasipoisson", "negative_binomial", "tweedie", "beta", "student_t",
]  # fmt: skip
LinkName = Literal["identity", "log", "sqrt", "inverse", "1/mu^2", "logit", "probit", "cauchit", "cloglog"]
KernelName = Literal["gaussian", "epanechnikov", "tricube", "biweight", "triangular", "uniform"]
TuningRule = Literal["auto", "loocv", "gcv"]
CovarianceName = Literal["HC0", "HC1", "HC2", "HC3", "HAC", "CR2", "KR"]
PredictionType = Literal["response", "link", "conditional", "zero", "dispersion"]
IntervalName = Literal["confidence", "prediction", "simultaneous"]
InformationCriterion = Literal["aic", "bic"]
NullDistribution = Literal["F", "Chisq"]
