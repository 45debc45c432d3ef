"""The choices that public calls share, the spellings that they take, and the error for a wrong argument."""

import inspect
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, Literal, TypedDict, TypeVar, Unpack, cast, get_args, get_origin

from formulasmooth._base.errors import REMEDIES, ArgumentError, Error, require_known
from formulasmooth._base.threads import serial_blas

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
F = TypeVar("F", bound=Callable[..., Any])

# R's names for our choices, where they differ by more than letter case and dots. All are in lower case.
SPELLINGS: dict[str, tuple[Any, ...]] = {
    "i": (1,), "ii": (2,), "iii": (3,), "1": (1,), "2": (2,), "3": (3,), "lrt": ("Chisq",), "lr": ("Chisq",),
    "rectangular": ("uniform",), "box": ("uniform",), "normal": ("gaussian",), "epanech": ("epanechnikov",),
    "gcv_cp": ("gcv",), "sj_ste": ("sj",), "nb": ("negative_binomial",), "bh": ("fdr",),
    "trt_vs_ctrl": ("control",), "consec": ("consecutive",), "psi_huber": ("huber",),
    "psi_bisquare": ("bisquare",), "lambda_min": ("cv",), "lambda_1se": ("cv1se",), "lp": ("link",),
}  # fmt: skip


class CovarianceArgs(TypedDict, total=False):
    """The keywords that choose a covariance. Each is None by default, and ``tidy`` describes them."""

    cov: CovarianceName | None
    cluster: Any
    lags: int | None
    strata: Any


def _spell_out_covariance(function: Any) -> None:
    """Show ``**choice: Unpack[CovarianceArgs]`` as its keywords, to ``help`` and to the checks here."""
    signature, kinds = inspect.signature(function), CovarianceArgs.__annotations__
    *named, last = signature.parameters.values()
    named += [last.replace(name=k, kind=last.KEYWORD_ONLY, default=None, annotation=kinds[k]) for k in kinds]
    function.__signature__ = signature.replace(parameters=named)
    del function.__annotations__[last.name]
    function.__annotations__ |= kinds


def _plain(text: str) -> str:
    return text.lower().replace(".", "_").replace("-", "_")


def _literals(annotation: Any) -> list[Any]:
    """The choices that an annotation names, as in ``float | Literal["gcv", "loocv"]``."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in _literals(part)]


def spelt(value: Any, choices: list[Any]) -> Any:
    """Our spelling of a choice. Any other value is returned as it is, for the callee to judge."""
    if not isinstance(value, str) or value in choices:
        return value
    own = (choice for choice in choices if isinstance(choice, str) and _plain(choice) == _plain(value))
    return next(own, next((each for each in SPELLINGS.get(_plain(value), ()) if each in choices), value))


@cache
def choices_of(function: Callable[..., Any]) -> dict[str, list[Any]]:
    """The choices of each argument that has some."""
    return {name: found for name, kind in function.__annotations__.items() if (found := _literals(kind))}


def respelt(function: Callable[..., Any], keywords: dict[str, Any]) -> dict[str, Any]:
    """Keyword arguments for a function, with our spelling of each choice that its annotations name."""
    choices, out = choices_of(function), dict(keywords)
    for name in choices.keys() & keywords.keys():
        out[name] = value = spelt(keywords[name], choices[name])
        is_unknown = isinstance(value, str) and value not in choices[name]
        if is_unknown and (advice := REMEDIES.get(f"{name}={_plain(value)}")):
            raise Error(f"{function.__name__} has no {name}={value!r}. Use {advice}.")
    return out


def public(function: F) -> F:
    """The function, taking any spelling of its choices, and with a clear error for a wrong argument.

    It holds BLAS to one thread.
    """
    if Unpack[CovarianceArgs] in function.__annotations__.values():
        _spell_out_covariance(function)
    code = inspect.unwrap(function).__code__
    positional = code.co_varnames[: code.co_argcount]

    @serial_blas()
    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        if choices_of(function):
            leading = respelt(function, dict(zip(positional, args, strict=False))).values()
            args, keywords = (*leading, *args[len(positional) :]), respelt(function, keywords)
        try:
            return function(*args, **keywords)
        except TypeError:
            _explain(function, args, keywords)
            raise

    return cast(F, call)


def _explain(function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    """Raise an ``ArgumentError`` if the arguments do not suit the function's signature."""
    signature = inspect.signature(function)
    try:
        signature.bind(*args, **keywords)
    except TypeError as error:
        named = [p for p in signature.parameters.values() if p.name != "self"]
        known = [p.name for p in named if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        if not any(p.kind is p.VAR_KEYWORD for p in named):
            require_known(function.__name__, keywords, known)
        bare = inspect.Signature([p.replace(annotation=p.empty) for p in named])
        raise ArgumentError(f"{function.__name__}: {error}. The call is {function.__name__}{bare}.") from None
