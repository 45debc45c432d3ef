"""``FitState``, the one interface through which results, plots and tools read a fit, and a regression's."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, cast

import numpy as np
import pandas as pd

from formulasmooth._base import Deferred, Matrix, Points, T, Vector, warn
from formulasmooth._families import Family
from formulasmooth._formula import Design, DesignRows, ModelFrame
from formulasmooth._numerics import Kernel
from formulasmooth._report import number, printed
from formulasmooth._smoothing import Smoother, criteria
from formulasmooth._smoothing.tuning import Search, TuningChoice
from formulasmooth._state.likelihood import FittedRows
from formulasmooth._state.method import Feature, Method
from formulasmooth._state.predictor import BasisPredictor, Coefficients, Predictor
from formulasmooth._state.source import Call, RowSource
from formulasmooth._state.statistics import NominalFamily, Statistics, Workings

CHOSEN = {
    "loocv": "chosen by leave-one-out error",
    "gcv": "chosen by GCV",
    "edf": "chosen to match edf",
    "dpill": "chosen by the plug-in rule",
}
SKIPPED = "Rougher fits were skipped, as in each of them some row decides its own fitted value."
START = "start"  # among a selection's options, the arguments of the first model that the chosen one lacks


@dataclass(frozen=True)
class Tuning:
    """The outcome of ``tune``, and the names of the predictors that have a bandwidth each."""

    tuned: TuningChoice
    names: tuple[str, ...] = ()
    measure: str = "Estimated mean squared error"  # what the criteria estimate
    share: float = 1.0  # of the squared error, summed over the responses, that this measure is

    @property
    def argument(self) -> str:
        return self.tuned.argument

    @property
    def from_data(self) -> bool:
        """Whether a criterion chose the value, so that it depends on the response."""
        return self.tuned.chosen_by in ("loocv", "gcv", "dpill")

    @property
    def value(self) -> Any:
        """A number, or a Series with a bandwidth for each of several predictors."""
        values = np.array(self.tuned.value, dtype=float).ravel()
        if self.argument == "bandwidth" and len(self.names) > 1:
            return pd.Series(np.resize(values, len(self.names)), index=list(self.names), name=self.argument)
        return int(values[0]) if self.argument == "k" else float(values[0])

    def setting(self) -> tuple[str, str]:
        """A summary's line on the value and how it was chosen."""
        if isinstance(value := self.value, pd.Series):
            text = ", ".join(f"{number(each)} for {name}" for name, each in value.items())
        else:
            text = str(value) if isinstance(value, int) else number(value)
        how = "chosen automatically" if self.tuned.remarks else CHOSEN.get(self.tuned.chosen_by)
        return "k" if self.argument == "k" else self.argument.capitalize(), f"{text} ({how})" if how else text

    def notes(self) -> list[str]:
        """What a reader should know about the search."""
        tuned, name, notes = self.tuned, self.argument, []
        if tuned.remarks:
            notes.append(f"In choosing the {name}, {', and '.join(tuned.remarks)}. The fit uses every row.")
        if tuned.edge:
            extreme = "smoothest" if tuned.edge == "smooth" else "roughest"
            notes.append(f"The best {name} is at the edge of the range searched, where the fit is {extreme}.")
        criterion = "auto" if tuned.remarks else tuned.chosen_by
        if tuned.edge == "rough" and tuned.search and np.isnan(getattr(tuned.search, criterion)).any():
            notes.append(SKIPPED)
        return notes

    def table(self, search: Search) -> pd.DataFrame:
        """A row for each candidate: its value, or a bandwidth for each predictor, and its scores."""
        argument = self.argument
        values = search.values.reshape(len(search.edf), -1).astype(int if argument == "k" else float)
        columns = [argument] if values.shape[1] == 1 else [f"{argument}[{name}]" for name in self.names]
        scores = {"loocv": search.loocv, "gcv": search.gcv, "auto": search.auto}
        shown = {name: self.share * each for name, each in scores.items() if each is not None}
        return printed(pd.DataFrame(values, columns=columns).assign(edf=search.edf, **shown))


class Selection(NamedTuple):
    """How a search chose a fit's terms. ``search(fit of start, scope, **options)`` chooses again."""

    search: Callable[..., Any]
    start: str
    scope: tuple[str | None, ...]
    options: dict[str, Any]
    path: pd.DataFrame


@dataclass(frozen=True, eq=False)
class FitState(Generic[T]):
    """The parts that every fit has, with workings of type T. Only a local smoother's predictor needs rows."""

    source: RowSource
    method: Method
    predictor: Predictor
    statistics: Statistics
    tuning: Tuning | None = None
    selection: Selection | None = None

    @property
    def workings(self) -> T:
        """The fit on its own rows. A loaded fit rebuilds it from them when it is first used."""
        return self.statistics.deferred.value

    @property
    def call(self) -> Call:
        return self.source.call

    @property
    def design(self) -> Design:
        return self.source.design

    @property
    def frame(self) -> ModelFrame:
        """All the rows, or an error if they are not in memory."""
        return self.source.collect().frame

    @property
    def weights(self) -> Vector:
        """The prior weights. For successes and failures they include the trials."""
        frame = self.frame
        return frame.weights * frame.y.sum(axis=1) if frame.y.shape[1:] == (2,) else frame.weights

    @property
    def n(self) -> int:
        return self.source.n

    @property
    def coefficients(self) -> Coefficients | None:
        return self.predictor.coefficients

    @property
    def family(self) -> Family | NominalFamily:
        return self.statistics.family

    @property
    def edf(self) -> float:
        return self.statistics.edf

    def require(self, *features: Feature) -> None:
        """Refuse, with the model's own reason, if it lacks one of these features."""
        self.method.require(self.call, *features)

    def points(self, rows: DesignRows) -> Points:
        """Rows as the predictor and the smoother take them."""
        return self.predictor.points(rows)

    def rows_at(self, new: Any) -> DesignRows:
        """The complete rows of new data, or the fit's own if there are none."""
        return self.frame.rows if new is None else self.design.evaluate(new)


class PartColumns(NamedTuple):
    """A linear predictor that has a formula. Its columns in the basis begin with those of its design."""

    name: str
    design: Design
    columns: slice

    @property
    def matrix(self) -> slice:
        """Those that are its model matrix."""
        return slice(self.columns.start, self.columns.start + len(self.design.column_names))

    @property
    def prefix(self) -> str:
        """What its coefficients' names begin with."""
        return f"{self.name}~" if self.name else ""


def parts_of(state: FitState) -> list[PartColumns]:
    """The mean, which has no name, and then any other parts that have coefficients beside its own."""
    places = dict(getattr(state.predictor, "places", ()))
    designs = {"": state.design, **(state.design.parts if places else {})}
    return [PartColumns(name, own, places.get(name, slice(0, None))) for name, own in designs.items()]


@dataclass(frozen=True, eq=False)
class RegressionState(FitState[Workings]):
    """A fit of the mean, or of a quantile, of one response. It adds only short names for its parts."""

    @property
    def linear(self) -> BasisPredictor:
        """The predictor of a fit that has coefficients."""
        return cast(BasisPredictor, self.predictor)

    @property
    def family(self) -> Family:
        return cast(Family, self.statistics.family)

    @property
    def rows(self) -> FittedRows:
        """The statistics of all the rows, or an error if they are not in memory."""
        return self.workings.rows

    @property
    def smoother(self) -> Smoother:
        """The linear smoother of all the rows, or an error if there is none."""
        self.source.collect()
        if (smoother := self.workings.smoother) is None:
            self.require(Feature.SMOOTHER_MATRIX)
        return cast(Smoother, smoother)

    def smoother_points(self, rows: DesignRows) -> Points:
        """Rows as that smoother takes them."""
        return (self.workings.points or self.points)(rows)

    @property
    def y(self) -> Vector:
        """The response that it smooths: the working response, less the offset."""
        return self.workings.y

    @property
    def df_residual(self) -> float:
        return self.statistics.df_residual

    @property
    def deviance(self) -> float:
        return self.statistics.deviance

    @property
    def dispersion(self) -> float:
        self.require(Feature.SIGMA)
        return self.statistics.dispersion

    @property
    def sigma(self) -> float:
        return math.sqrt(self.dispersion)


def statistics_of(workings: Workings, **given: Any) -> Statistics:
    """The statistics of a new fit, with a warning if no degrees of freedom are left."""

    def df_residual(own: Statistics) -> float:
        if (df := given.get("df_residual")) is None:
            df = criteria.residual_df(own.n, own.edf, float(workings.rows.fit_variance.sum()))
        # A saturated model of counts still has errors, and a lasso has none to lose.
        if df == 0 and not (own.family.known_dispersion or Feature.STANDARD_ERRORS in workings.method.lacks):
            warn(
                f"The fit passes through all {own.n} rows, so no residual degrees of freedom are left. "
                "Sigma, standard errors and tests are NaN. Use fewer terms, more smoothing or more rows."
            )
        return df

    checked = given | {"df_residual": df_residual}
    statistics = Statistics(workings.source.n, workings.family, Deferred.of(workings), checked)
    if not workings.method.lazy:
        _ = statistics.df_residual  # the warning belongs with fitting
    return statistics


def predictor_fields(statistics: Statistics, coefficients: Coefficients, **own: Any) -> dict[str, Any]:
    """The fields of the ``BasisPredictor`` that the smoother defines, but for the model's ``own``."""
    workings = statistics.workings
    basis, bayesian = workings.basis, workings.method.bayesian
    return {
        "coefficients": coefficients,
        "shift": basis.factor.shift,
        "estimates": basis.estimates,
        "covariance": Deferred(lambda: statistics.sigma * (basis.root if bayesian else basis.model_root())),
        "df": statistics.dispersion_df,
        "relations": basis.relations,
        "directions": workings.likelihood.directions,
    } | own


def state_of(statistics: Statistics, predictor: Predictor, tuning: Tuning | None = None) -> RegressionState:
    """The state of a new fit."""
    workings = statistics.workings
    return RegressionState(workings.source, workings.method, predictor, statistics, tuning)


def basis_state(workings: Workings, coefficients: Coefficients, **given: Any) -> RegressionState:
    """The state of a new fit whose predictor is that of its smoother. ``given`` are its statistics."""
    statistics = statistics_of(workings, **given)
    return state_of(statistics, BasisPredictor(**predictor_fields(statistics, coefficients)))


@dataclass(frozen=True, eq=False, kw_only=True)
class DensityPredictor(Predictor):
    """A kernel density estimate of one or two variables. It holds the rows, as a local smoother does."""

    names: tuple[str, ...]
    x: Matrix  # a column per variable
    bounds: Matrix  # the two limits of each variable
    kernel: Kernel
    bandwidths: Vector
    density: Callable[[Matrix], Vector]  # the estimate at points with a column per variable
    remarks: tuple[str, ...] = ()  # on the choice of bandwidths
    holds_rows = True

    def probe(self, rows: DesignRows) -> list[Matrix]:
        return [self.density(rows.coordinates().x)]

    def table_rows(self) -> dict[str, str | float]:
        widths = zip(self.names, self.bandwidths.tolist(), strict=True)
        return {"Kernel": self.kernel.name, **{f"Bandwidth of {name}": width for name, width in widths}}


@dataclass(frozen=True, eq=False)
class DensityState(FitState):
    """A fit that has no response."""

    predictor: DensityPredictor
