"""``coxph``, ``survreg`` and ``clogit``."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, cast

import numpy as np

from formulasmooth._base import Deferred, Error, Vector, are_whole, dot, example_rows, one_of
from formulasmooth._engine import LinearPredictor
from formulasmooth._families import Identity, Log, Logit, read_response
from formulasmooth._families.binomial import Binomial
from formulasmooth._families.censored import DISTRIBUTIONS, CensoredTimes, SurvivalFamily
from formulasmooth._formula import EXACT, INTERVAL, START, ModelFrame
from formulasmooth._formula.functions.survival import LEFT, ORIGIN, RIGHT
from formulasmooth._models.survival import risk_sets
from formulasmooth._models.survival.matched import MatchedSets
from formulasmooth._models.survival.model import ConditionalRows, TimeRows
from formulasmooth._models.survival.partial import PartialLikelihood
from formulasmooth._models.survival.result import SurvivalFit
from formulasmooth._models.survival.risk_sets import RiskSets, refuse_rows
from formulasmooth._models.survival.state import fitted_state
from formulasmooth._numerics import each_block
from formulasmooth._state import Call, CovarianceChoice, InMemory, RegressionState, TermTest, sandwich
from formulasmooth._state.equations import Sandwich


def coxph(
    formula: str,
    data: Any,
    ties: Literal["efron", "breslow"] = "efron",
    *,
    weights: Any = None,
    env: Mapping[str, Any] | None = None,
) -> SurvivalFit:
    """Fit Cox's proportional hazards model. R: ``survival::coxph``.

    A coefficient that has no finite estimate, as for a level with no events, is infinite, with a warning.

    >>> fit = fs.coxph("Surv(time, status) ~ age + sex", fs.datasets.load("lung"))
    >>> fit.tidy(exponentiate=True)["estimate"].round(2).to_dict()
    {'age': 1.02, 'sexmale': 1.67}

    Parameters
    ----------
    formula : str
        The response is ``Surv(time, status)``, or ``Surv(start, stop, status)`` for late entry and for
        predictors that change with time. A status is 0 and 1, 1 and 2, or a logical. ``strata(g)`` gives each
        level a baseline hazard of its own. Smooths are as in ``gam`` and random terms as in ``lmer``, and
        REML chooses their penalties and variances.
    data, env
        As for ``lm``, but in memory.
    ties : {"efron", "breslow"}
        The rule for events at one time.
    weights : str, Series or array, optional
        Whole numbers count rows. As in R, any others are sampling weights, and make the errors robust.
        Terms are then tested by Wald's test.
    """
    call = Call.of(coxph, formula, data, weights, env, ties=one_of("ties", ties, ("efron", "breslow")))
    frame = call.frame(response="timed", smooths=True, random=True, baseline=True)
    risk_sets.require_follow_up(frame)
    risk_sets.require_one_cause(frame)
    sets, strata = RiskSets.of(frame, risk_sets.strata_of(frame.rows)).at_events(), frame.design.strata
    kind = f"Cox, with {ties.title()}'s rule for ties" + (f" and {strata.name}" if strata else "")
    family = SurvivalFamily(Log(), "cox", kind, not are_whole(frame.weights))
    state = _conditional(call, frame, family, PartialLikelihood.of(sets, ties), float(sets.deaths.sum()))
    if state.method.test is not TermTest.WALD:
        return SurvivalFit(state)
    robust: Deferred[Any] = Deferred(lambda: cast(Sandwich, sandwich(state, CovarianceChoice("HC0"))).root)
    return SurvivalFit(replace(state, predictor=replace(state.linear, covariance=robust)))


def clogit(
    formula: str, data: Any, *, weights: Any = None, env: Mapping[str, Any] | None = None
) -> SurvivalFit:
    """Fit a logistic model to matched sets, by the exact conditional likelihood. R: ``survival::clogit``.

    The fit has no times, and so no curves. The exponentials of the coefficients are odds ratios.

    >>> fit = fs.clogit("case ~ spontaneous + strata(stratum)", fs.datasets.load("infert"))
    >>> fit.tidy(exponentiate=True)["estimate"].round(2).tolist()
    [3.24]

    Parameters
    ----------
    formula : str
        As in ``"case ~ x + strata(set)"``. The response is 0 and 1, a logical, or two levels of which the
        first is the controls'. A set may have any number of cases.
    data, env
        As for ``lm``, but in memory.
    weights : str, Series or array, optional
        They count copies of each set, so they must be the same within it.
    """
    call = Call.of(clogit, formula, data, weights, env)
    frame, cases, _, _ = read_response(Binomial(Logit()), call.frame(response="any", baseline=True))
    if not (strata := frame.design.strata):
        raise Error(f"clogit needs the matched sets, as in 'case ~ x + strata(set)'. {formula!r} has none.")
    is_share = (cases % 1 != 0) | (frame.y.ndim == 2)
    refuse_rows(frame, is_share, "no single case or control", "Give each its own row.")
    sets = MatchedSets(frame.rows.codes(strata), cases, frame.weights)
    if (sets.weights != sets.weights[example_rows(sets.codes)][sets.codes]).any():
        raise Error("A weight counts copies of a matched set, so all its rows must have the same one.")
    if not sets.is_open.any():
        raise Error(f"No level of {strata.name} has both a case and a control to compare with it.")
    family = SurvivalFamily(Log(), "conditional logistic", f"Conditional logistic, with {strata.name}")
    return SurvivalFit(_conditional(call, frame, family, sets, dot(cases, frame.weights)))


def _conditional(
    call: Call, frame: ModelFrame, family: SurvivalFamily, likelihood: Any, events: float
) -> RegressionState:
    if frame.design.centres is None:
        design = replace(frame.design, centres=_centres(frame))
        frame = replace(frame, design=design, rows=replace(frame.rows, design=design))
    n, offset = len(frame.rows), frame.rows.offset
    linear = LinearPredictor(np.empty((n, 0)), np.arange(0), offset)
    rows = ConditionalRows(likelihood, frame.y, frame.weights if frame.weighted else None, [linear], 0)
    return fitted_state(InMemory(call, frame), family, rows, events)


def _centres(frame: ModelFrame) -> Vector:
    """The mean of each column. As in R, one of only 0, 1 and -1 keeps its origin, which is the reference."""

    def sums(rows: slice) -> Any:
        block = frame.rows[rows]
        return np.array([frame.weights[rows] @ block, (block * block != np.abs(block)).any(axis=0)])

    totals, is_measured = np.add.reduce(list(each_block(sums, frame.rows.shape)))
    return (is_measured > 0) * totals / frame.weights.sum()


def survreg(
    formula: str,
    data: Any,
    distribution: Literal["weibull", "exponential", "lognormal", "loglogistic", "gaussian"] = "weibull",
    *,
    weights: Any = None,
    env: Mapping[str, Any] | None = None,
) -> SurvivalFit:
    """Fit an accelerated failure time model, or a censored normal one. R: ``survival::survreg``.

    The exponentials of the coefficients are ratios of times, so above 1 means longer survival.

    >>> fit = fs.survreg("Surv(time, status) ~ sex", fs.datasets.load("lung"))
    >>> round(fit.scale, 2), fit.quantiles(0.5, {"sex": ["female", "male"]})["estimate"].round().tolist()
    (0.76, [405.0, 272.0])

    Parameters
    ----------
    formula : str
        The response is ``Surv(time, status)``, ``Surv(time, status, type="left")``, or
        ``Surv(left, right, type="interval2")``, in which a missing end is open. Smooths and random terms are
        as in ``coxph``.
    data, env
        As for ``lm``, but in memory.
    distribution : {"weibull", "exponential", "lognormal", "loglogistic", "gaussian"}
        That of the times. The linear predictor is of their logarithm, or for ``"gaussian"`` of the times.
    weights : str, Series or array, optional
        They count rows.
    """
    errors = DISTRIBUTIONS[one_of("distribution", distribution, DISTRIBUTIONS)]
    call = Call.of(survreg, formula, data, weights, env, distribution=distribution)
    frame = call.frame(response="timed", smooths=True, random=True)
    link = Identity() if distribution == "gaussian" else Log()
    family = SurvivalFamily(link, distribution, distribution.replace("exponential", "weibull").title())
    y = _on_link(frame, family)
    risk_sets.require_one_cause(frame)
    unit = (float(np.std(y[:, 1])) or 1.0) if link.additive else 1.0
    count = family.extra_parameters
    mean = LinearPredictor(np.empty((len(y), 0)), np.arange(0), frame.rows.offset, unit)
    scale = LinearPredictor(np.ones((1, count)), np.arange(count), np.log([unit]))
    rows = TimeRows(CensoredTimes(errors), y, frame.weights if frame.weighted else None, [mean, scale], count)
    constant = 2 * dot(frame.weights * (y[:, 2] == EXACT), y[:, 1]) if link.multiplicative else 0.0
    events = dot(frame.weights, (y[:, 2] != RIGHT).astype(float))
    return SurvivalFit(fitted_state(InMemory(call, frame), family, rows, events, constant))


def _on_link(frame: ModelFrame, family: SurvivalFamily) -> Any:
    """The response on the scale of the linear predictor. An interval from 0 is censored on the left."""
    y, kind = frame.y.copy(order="F"), risk_sets.kind_of(frame.design)
    if kind == START:
        raise Error("survreg takes no times of entry. Use fs.coxph, or Surv(time, status).")
    if kind == ORIGIN:
        y[:, 0] = y[:, 1]
    refuse_rows(frame, y[:, 1] < y[:, 0], "an interval that ends before it begins", "Correct those rows.")
    if family.link.multiplicative:
        from_zero = (y[:, 0] == 0) & (y[:, 2] == INTERVAL)
        y[from_zero, 0], y[from_zero, 2] = y[from_zero, 1], LEFT
        remedy = f'The {family.name} distribution has none. Drop those rows, or use distribution="gaussian".'
        refuse_rows(frame, y[:, 0] <= 0, "a time that is zero or negative", remedy)
        np.log(y[:, :2], out=y[:, :2])
    return y
