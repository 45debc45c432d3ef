"""What the shared code must know of a model. It follows from the call, so a saved file holds none of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, ClassVar, NamedTuple

from formulasmooth._base import Undefined, Vector
from formulasmooth._state.source import Call


class Feature(Enum):
    """Something that has no meaning for some models. The value names it in their refusal."""

    ANALYSIS_OF_VARIANCE = "analysis of variance"
    FITTED_MEAN = "fitted mean of its response"
    HAT_VALUES = "hat values, nor the influence and leave-one-out error that follow from them"
    MODEL = "model for this tool to work on"
    PREDICTION_COVARIANCE = "covariance of its predictions"
    PREDICTION_INTERVAL = "prediction interval"
    SELECTION = "criterion by which to choose its terms"
    SIGMA = "sigma"
    SIMULATION = "distribution from which to draw new responses"
    SIMULTANEOUS_INTERVAL = "simultaneous interval"
    SINGLE_CURVE = "single curve"
    SMOOTHER_MATRIX = "smoother matrix"
    SPECIFICATION_TESTS = "specification tests"
    STANDARD_ERRORS = "standard errors"
    STATSMODELS_FORM = "statsmodels form"
    TERM_TESTS = "tests of single terms"


class TermTest(Enum):
    """How a model's terms are tested."""

    DEVIANCE = "by the deviance of fits to some of its columns"
    LIKELIHOOD_RATIO = "by the likelihood of refits, or else by its covariance"
    APPROXIMATE = "by the deviance of refits, on degrees of freedom that allow for smoothing"
    WALD = "by its covariance alone"


class Footing(NamedTuple):
    """The arguments of ``update`` under which a fit's likelihood compares with some others."""

    options: Mapping[str, Any]
    note: str = ""  # why the fit must be made again, if it must


@dataclass(frozen=True)
class Loss:
    """What a regression's error on a held-out row costs. This one is the squared error."""

    name: ClassVar[str] = "mse"

    def __call__(self, residuals: Vector) -> Vector:
        return residuals**2


@dataclass(frozen=True)
class Method:
    """A model's statistical traits, and the parts that it puts in place of the usual ones."""

    name: str = ""  # the summary's first setting
    settings: Sequence[tuple[str, str]] = ()  # those that follow the tuning value
    no_data: str = "no rows are near enough. Smooth more widely."  # why a fit can be NaN, and the remedy
    additive_errors: bool = True  # whether it is judged by its residuals, and not by a family's deviance
    averages: bool = False  # whether the smoother's weights are all positive, and so cannot explode
    lazy: bool = False  # whether hat values cost so much more than fitted values that they should wait
    local: bool = False  # whether it works on coordinates, with a fit for each level of the factors
    unpenalised: bool = False  # whether the smoother is the projection onto the model matrix
    linear: bool = True  # whether the fitted values are linear in the working response, given its weights
    bayesian: bool = False  # whether its variances add the expected squared bias of a penalty, as mgcv's do
    jumps: bool = False  # whether the fit jumps as rows enter its window, so that it has no slope
    correlated: bool = False  # whether its errors are correlated within series, as ``correlation=`` asks
    matched: bool = False  # whether the rows of a stratum are one observation, to be resampled together
    test: TermTest | None = None  # none if its terms have no separate effects to test
    # It takes the state, those that it is compared with, and whether restricted likelihoods may be kept.
    footing: Callable[[Any, Sequence[Any], bool], Footing] = field(default=lambda *_: Footing({}))
    loss: Loss = Loss()
    held_out: Mapping[str, Callable[..., Any]] = field(default_factory=dict)  # its own scores of a fold
    errors: str = "classical"  # the kind of its own standard errors
    estimand: str = ""  # what a prediction estimates, if it is not the mean
    form: Callable[..., Any] | None = None  # the class of its ``LinearForm``, if it has one of its own
    equations: Callable[..., Any] | None = None  # from the state, its ``Equations``, if not a smoother's
    predictions: Callable[..., Any] | None = None  # the class of its ``Predictions``, if it has its own
    curve: Callable[..., Any] | None = None  # what a plot calls in place of ``predict``, with the state first
    # Given the state, the kinds of plot that only this model has. Each takes the state, Axes and options.
    plots: Callable[[Any], Mapping[str, Callable[..., Any]]] | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict)  # of the arguments that the call may leave out
    lacks: Mapping[Feature, str] = field(default_factory=dict)  # the statistical reason, and the remedy

    def require(self, call: Call, *features: Feature) -> None:
        """Refuse, with the model's own reason, if it lacks one of these features."""
        for feature in features:
            if feature in self.lacks:
                raise Undefined(f"{call} has no {feature.value}. {self.lacks[feature]}")
