"""The package's error and warning, the checks that every function shares, and the remedies that they name."""

import inspect
import math
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from numbers import Real
from typing import Any, TypeVar

T = TypeVar("T")

_HOLDERS: ContextVar[tuple[tuple[str, list[str]], ...]] = ContextVar("holders", default=())
_METHODS = "summary", "predict", "plot", "confint", "update"  # which in R are functions of a fit
# Arguments end in "=", or in "=" and a choice. Functions begin with "fs.". The rest are members of a fit.
# A remedy that is only an argument or a member is offered where that exists, and the first that does wins.
REMEDIES: dict[str, str | tuple[str, ...]] = {
    "newdata=": ("new=", "at="),
    **dict.fromkeys(["se=", "se_fit="], 'interval="confidence", which also gives the column se'),
    "subset=": 'a filtered frame, such as data[data["x"] > 0]',
    "offset=": "a term in the formula, such as y ~ x + offset(log(exposure))",
    "contrasts=": "a term in the formula, such as y ~ C(g, Sum)",
    "na_action=": "nothing: incomplete rows are dropped, and fit.augment() keeps their places",
    "trace=": "nothing: long work shows a progress bar, and fs.step keeps its path in fit.steps",
    **dict.fromkeys(["df=", "spar="], ("edf=",)),
    "bw=": ("bandwidth=",),
    "k=": ("criterion=", "folds="),
    "K=": ("folds=",),
    **dict.fromkeys(["lambda_=", "lam="], ("penalty=",)),
    "REML=": ("reml=",),
    "re_form=": ("random=",),
    "allow_new_levels=": ("new_levels=",),
    **dict.fromkeys(["conf_int=", "conf_level="], ("level=",)),
    "deriv=": ("derivative=",),
    **dict.fromkeys(["vcov=", "cov_type="], ("cov=",)),
    "which=": ("kind=",),
    "specs=": ("of=",),
    "type=": ("exponentiate=",),
    **dict.fromkeys(["R=", "nsim="], ("draws=",)),
    "nvmax=": ("max_size=",),
    "nAGQ=": ("quadrature=",),
    **dict.fromkeys(["ziformula=", "zi="], ("zero=",)),
    "dispformula=": ("dispersion=",),
    "ddf=": 'cov="KR" after the fit for Kenward-Roger tests, in place of the default Satterthwaite df',
    "family=": "the function that takes a family: fs.glm, fs.gam, fs.glmer or fs.lasso",
    "cluster=": 'it after the fit, as in fit.summary(cluster="firm")',
    "strata=": 'it after the fit, as in fit.summary(strata="region"). In fs.coxph, write strata(g) as a term',
    "id=": 'cluster= after the fit, as in fit.summary(cluster="id")',
    "robust=": 'cov= after a fit with coefficients, as in fit.summary(cov="HC0")',
    "method=": ("ties=",),
    "dist=": ("distribution=",),
    "times=": "fit.survival(times=)",
    "conf_type=": "nothing: the limits of a curve are made on the log scale, which is R's default",
    "ties=exact": '"efron", which is close to it, or fs.clogit for matched sets',
    "type=risk": 'type="response", which for fs.coxph is the relative hazard',
    "type=survival": "fit.survival(new, times=)",
    "type=quantile": "fit.quantiles(p, new)",
    "type=expected": "the status less fit.residuals, for fs.coxph",
    "family=cox_ph": "fs.coxph, which takes smooths and random terms",
    **dict.fromkeys(["coefficients", "params", "fixef"], ("coef",)),
    "ranef": ("random_effects",),
    "VarCorr": ("variance_components",),
    "resid": ("residuals",),
    **dict.fromkeys(["fitted_values", "fittedvalues"], ("fitted",)),
    "hat": ("hatvalues",),
    "rsquared": ("r_squared",),
    "df_resid": ("df_residual",),
    "rank": ("edf",),
    "AIC": ("aic",),
    "BIC": ("bic",),
    **dict.fromkeys(["logLik", "llf"], ("log_likelihood",)),
    "conf_int": ("confint",),
    **dict.fromkeys(["pvalues", "bse"], ("tidy",)),
    "bw": ("bandwidth",),
    "anova": "fs.anova(fit)",
    "fs.aov": "fs.anova(fs.lm(formula, data)), or fs.lmer for a model with Error()",
    "fs.Anova": "fs.anova(fit, type=2)",
    "fs.lowess": 'fs.loess(formula, data, span=2/3, degree=1, family="symmetric")',
    "fs.ksmooth": "fs.locpoly(formula, data, degree=0, bandwidth=0.3706506 * b), for a normal kernel",
    "fs.emmeans": "fs.means(fit, of)",
    **dict.fromkeys(["fs.TukeyHSD", "fs.pairs"], "fs.contrasts(fit, of)"),
    "fs.avg_slopes": "fs.slopes(fit)",
    "fs.glm_nb": 'fs.glm(formula, data, "negative_binomial")',
    "fs.glmmTMB": "fs.glmer, or fs.glm without random terms. Both take zero=, hurdle= and dispersion=",
    "fs.zeroinfl": 'fs.glm(formula, data, "poisson", zero="~ x")',
    "fs.hurdle": 'fs.glm(formula, data, "poisson", hurdle="~ x")',
    "fs.betareg": 'fs.glm(formula, data, "beta")',
    "fs.bam": "fs.gam",
    "fs.lme": "fs.lmer",
    "fs.geeglm": 'fs.gee(formula, data, family, "exchangeable(id)")',
    "fs.mmrm": 'fs.gls(formula, data, "unstructured(visit | id)", dispersion="~ visit")',
    "fs.ols": "fs.lm",
    "fs.feols": 'fs.lm("y ~ x | firm + year", data)',
    "fs.ivreg": 'fs.lm("y ~ x | w ~ z", data), where w is endogenous and z is its instrument',
    "fs.glmnet": "fs.lasso",
    "fs.regsubsets": "fs.subsets(fit)",
    "fs.stepAIC": "fs.step",
    "fs.boot": "fs.bootstrap(fit)",
    "fs.lda": 'fs.classify(formula, data, method="lda")',
    "fs.qda": 'fs.classify(formula, data, method="qda")',
    "fs.multinom": 'fs.classify(formula, data, method="logistic")',
    "fs.polr": 'fs.classify(formula, data, method="ordinal")',
    "fs.Surv": 'it in the formula, as in fs.coxph("Surv(time, status) ~ x", data)',
    "fs.survdiff": "fs.survfit(formula, data).logrank()",
    "fs.cox_zph": "the method, fit.proportional_hazards()",
    "fs.basehaz": "minus the logarithm of the estimates in fit.survival(new)",
    "fs.coxme": "fs.coxph, with a term such as (1 | g)",
    **{f"fs.{name}": f"the method, fit.{name}()" for name in _METHODS},
    "fs.fixef": "the attribute, fit.coef",
    "fs.ranef": "the method, fit.random_effects()",
    **{f"fs.{name}": f"the attribute, fit.{name.lower()}" for name in ("coef", "fitted", "residuals", "AIC")},
}


class Error(ValueError):
    """The base of every error that the package raises. The message names the cause and the remedy."""

    __module__ = "formulasmooth"


class FitWarning(UserWarning):
    """The base of every warning."""

    __module__ = "formulasmooth"


def warn(*messages: str) -> None:
    """Issue each as a FitWarning at the user's own line, unless ``held_warnings`` holds it back."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("formulasmooth", "functools"):
        frame, level = frame.f_back, level + 1
    for message in messages:
        if holders := [held for start, held in _HOLDERS.get() if message.startswith(start)]:
            holders[-1].append(message)
        else:
            warnings.warn(message, FitWarning, stacklevel=level)


@contextmanager
def held_warnings(start: str = "") -> Iterator[list[str]]:
    """Within the block, the package's warnings that begin with this text go to a list, and are not issued.

    Only the calling thread and its workers are affected. ``warnings.catch_warnings`` would change the filters
    of the whole process, and two threads that overlap in it leave them changed.
    """
    held: list[str] = []
    token = _HOLDERS.set((*_HOLDERS.get(), (start, held)))
    try:
        yield held
    finally:
        _HOLDERS.reset(token)


def listing(items: Sequence[Any] | Any, most: int = 5) -> str:
    """The first few items, for a message: ``a, b, c and 4 more``."""
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"


def one_of(name: str, value: T, choices: Collection[Any]) -> T:
    """``value``, if it is among the choices."""
    if not isinstance(value, str | Real | None) or value not in choices:
        raise Error(f"{name}={value!r} is not known. Choose from {', '.join(map(repr, choices))}.")
    return value


def refuse_unused(reason: str, remedy: str, **given: Any) -> None:
    """Refuse arguments that would have no effect. Each keyword says whether that argument was given."""
    for name, is_given in given.items():
        if is_given:
            raise Error(f"{name}= has no effect {reason}. {remedy}")


def is_number(value: Any) -> bool:
    """Whether this is one finite real number. True and False are not."""
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def positive(name: str, value: Any) -> float:
    """``value`` as a float, if it is a finite number above zero."""
    if not is_number(value) or value <= 0:
        raise Error(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def whole(name: str, value: Any, least: int = 1) -> int:
    """``value`` as an int, if it is a whole number of at least ``least``."""
    if not is_number(value) or value != int(value) or value < least:
        raise Error(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def proportion(name: str, value: Any) -> float:
    """``value`` as a float, if it lies strictly between 0 and 1."""
    if not is_number(value) or not 0 < value < 1:
        raise Error(f"{name} must lie between 0 and 1, not {value!r}.")
    return float(value)


class ArgumentError(Error, TypeError):
    """A call with an unknown argument, or without one that it needs."""


class Undefined(Error, AttributeError):
    """A member that this fit, or the package, does not have. ``hasattr`` is then false."""


def remedy(name: str, known: Collection[str]) -> str:
    """A sentence on what to use in place of a name, or nothing. Both are written as in ``REMEDIES``."""
    found = REMEDIES.get(name.replace(".", "_") if name.endswith("=") else name, ())
    if isinstance(found, str):
        return f" Use {found}."
    if usable := [each for each in found if each in known]:
        return f" Use {usable[0]} instead."
    bare = {each.removeprefix("fs."): each for each in known}  # a shared prefix makes any two names alike
    near = get_close_matches(name.removeprefix("fs."), bare, 1, 0.75)
    return f" Did you mean {bare[near[0]]}?" if near else ""


def require_known(owner: str, given: Iterable[str], known: Collection[str], noun: str = "argument") -> None:
    """Refuse a keyword that is not among the known ones."""
    for name in given:
        if name not in known:
            takes = f"It takes {', '.join(known)}." if known else "It has none of its own."
            advice = remedy(f"{name}=", [f"{each}=" for each in known])
            raise ArgumentError(f"{owner} has no {noun} {name!r}.{advice} {takes}") from None
