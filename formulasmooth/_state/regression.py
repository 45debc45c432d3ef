"""The state of a regression, and how a model puts one together."""

import math
from dataclasses import dataclass
from typing import Any, cast

from formulasmooth._base import Deferred, Points, Vector, warn
from formulasmooth._families import Family
from formulasmooth._formula import DesignRows
from formulasmooth._smoothing import Smoother, criteria
from formulasmooth._state.fit import FitState, Tuning
from formulasmooth._state.likelihood import FittedRows
from formulasmooth._state.method import Feature
from formulasmooth._state.predictor import BasisPredictor, Coefficients, Predictor
from formulasmooth._state.statistics import Statistics
from formulasmooth._state.workings import Workings


@dataclass(frozen=True, eq=False, kw_only=True)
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
    source, method = statistics.workings.source, statistics.workings.method
    return RegressionState(
        source=source, method=method, predictor=predictor, statistics=statistics, tuning=tuning
    )


def basis_state(workings: Workings, coefficients: Coefficients, **given: Any) -> RegressionState:
    """The state of a new fit whose predictor is that of its smoother. ``given`` are its statistics."""
    statistics = statistics_of(workings, **given)
    return state_of(statistics, BasisPredictor(**predictor_fields(statistics, coefficients)))
