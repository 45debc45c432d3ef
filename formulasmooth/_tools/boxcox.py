"""The power of the response that suits a linear model best. See Box and Cox (1964)."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy
from scipy.special import chdtri

from formulasmooth._base import Error, Vector, blocks, listing, progress, proportion
from formulasmooth._base.public import public
from formulasmooth._results import Regression
from formulasmooth._state import RegressionState
from formulasmooth._tools.inference.terms import require_least_squares

START = np.linspace(-2, 2, 9)  # the usual ladder of powers, from which the search sets out
LARGEST_EXPONENT = 300  # exp of this can still be squared in float64
POWER_TOLERANCE = 1e-7  # the likelihood is flat to rounding within about this of its maximum
LEAST_POWER = 1e-20  # so small a power gives the logarithm, to rounding
BATCH_NUMBERS = 2**24  # transformed responses that are held at once
PROFILE_POINTS = 81


@dataclass(frozen=True, eq=False)
class PowerProfile:
    """The profile log-likelihood of the power. The response is in units of its geometric mean."""

    state: RegressionState
    logs: Vector

    def __call__(self, powers: Any) -> Vector:
        powers, n = np.where(np.abs(powers) < LEAST_POWER, LEAST_POWER, powers).ravel(), len(self.logs)
        rss, batches = np.empty(len(powers)), blocks(len(powers), max(1, BATCH_NUMBERS // n))
        for batch in progress(batches, len(batches), "Profiling"):
            z = np.expm1(np.outer(powers[batch], self.logs)).T / powers[batch]
            rss[batch] = self.state.frame.weights @ (z - self.state.smoother.apply(z)) ** 2
        return -n / 2 * np.log(np.maximum(rss, np.finfo(float).tiny))

    @property
    def reach(self) -> float:
        """The largest power that does not overflow."""
        return LARGEST_EXPONENT / float(np.abs(self.logs).max())

    def beyond(self, start: float, step: float, cutoff: float) -> float:
        """A power on one side of ``start`` whose log-likelihood is below ``cutoff``, or else the last."""
        while abs(start + step) < self.reach and self(start + step)[0] >= cutoff:
            step *= 2
        return float(np.clip(start + step, -self.reach, self.reach))


@dataclass(frozen=True, eq=False, repr=False)
class BoxCox:
    """The result of ``boxcox``: the best ``power``, and its ``limits`` at the confidence ``level``."""

    power: float
    limits: tuple[float, float]
    level: float
    _profile: PowerProfile

    def __repr__(self) -> str:
        limits = f"{100 * self.level:g}% limits {self.limits[0]:.3f} and {self.limits[1]:.3f}"
        return f"Box-Cox power of {self._profile.state.design.response}: {self.power:.3f}, with {limits}"

    @public
    def profile(self, powers: Any = None) -> pd.Series:
        """The log-likelihood of each power, up to a constant. By default they span the limits, 0 and 1."""
        if powers is None:
            shown = np.array([0, 1, self.power, *filter(math.isfinite, self.limits)])
            ends = shown.min() - np.ptp(shown) / 4, shown.max() + np.ptp(shown) / 4
            low, high = np.clip(ends, -self._profile.reach, self._profile.reach)
            powers = np.union1d(np.linspace(low, high, PROFILE_POINTS), self.power)
        values = np.asarray(pd.to_numeric(np.ravel(powers), errors="coerce"), dtype=float)
        if not (np.abs(values) <= (reach := self._profile.reach)).all():
            raise Error(f"powers must be numbers between {-reach:.3g} and {reach:.3g}, not {powers!r}.")
        return pd.Series(self._profile(values), pd.Index(values, name="power"), name="log_likelihood")

    @public
    def plot(self, *, ax: Any = None) -> Any:
        """Draw the profile, with the best power and its limits. It returns the Axes."""
        from formulasmooth._plots.tuning import power_profile  # matplotlib is slow to import

        curve, response = self.profile(), str(self._profile.state.design.response)
        cut = curve.max() - chdtri(1, 1 - self.level) / 2
        return power_profile(ax, curve, response, self.power, self.limits, cut, self.level)


def boxcox(fit: Regression, *, level: float = 0.95) -> BoxCox:
    """Find the power of a positive response that makes an ``lm`` most likely. R: ``MASS::boxcox``.

    The transformation is ``(y**power - 1) / power``, which is ``log(y)`` at 0. ``level`` is the coverage of
    the likelihood-ratio limits, and a limit that is never reached is infinite. The result is a ``BoxCox``,
    with ``power``, ``limits``, ``profile()`` and ``plot()``.

    >>> fs.boxcox(fs.lm("dist ~ speed", fs.datasets.load("cars")))
    Box-Cox power of dist: 0.431, with 95% limits 0.220 and 0.670
    """
    level, profile = proportion("level", level), _profile_of(fit)
    grid = START * min(1, profile.reach / START[-1])
    log_likelihoods = profile(grid)
    start, step = float(grid[log_likelihoods.argmax()]), float(grid[1] - grid[0])
    bounds = [profile.beyond(start, side * step, log_likelihoods.max()) for side in (-1, 1)]
    options = {"xatol": POWER_TOLERANCE}
    best = scipy.optimize.minimize_scalar(lambda power: -profile(power)[0], bounds=bounds, options=options)
    power, cut = float(best.x), -best.fun - chdtri(1, 1 - level) / 2

    def beyond_cut(at: float) -> float:
        """The root of the fall in log-likelihood is nearly linear in the power, so few steps are needed."""
        return math.sqrt(max(-best.fun - profile(at)[0], 0)) - math.sqrt(-best.fun - cut)

    def limit(side: int) -> float:
        far = profile.beyond(power, side * step, cut)
        if profile(far)[0] >= cut:
            return side * math.inf
        return float(scipy.optimize.brentq(beyond_cut, power, far, xtol=POWER_TOLERANCE))

    return BoxCox(power, (limit(-1), limit(1)), level, profile)


def _profile_of(fit: Regression) -> PowerProfile:
    reason = "Its profile is the likelihood of independent normal errors. Choose the power with fs.lm."
    state = require_least_squares("boxcox", fit, reason)
    frame, name = state.source.collect().frame, state.design.response
    if frame.rows.offset is not None:
        raise Error(f"An offset is in the units of {name}, which a power changes. Fit the model without it.")
    if (outside := frame.y <= 0).any():
        raise Error(
            f"boxcox needs a positive response, and {name} is 0 or less in rows "
            f"{listing(frame.rows.index[outside])}. Add a constant, as in I({name} + 1), or use fs.glm."
        )
    if not state.df_residual or len(np.unique(frame.y)) < 3:
        raise Error(
            f"Every power of {name} fits equally well. boxcox needs three or more different values of it, "
            "and more rows than coefficients."
        )
    logs = np.log(frame.y)
    return PowerProfile(state, logs - logs.mean())
