"""Likelihood-ratio tests among mixed models. R: lme4's ``anova`` and ``drop1``."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base.errors import Error, one_of, refuse_unused
from formulasmooth._base.threads import progress
from formulasmooth._formula import Term
from formulasmooth._likelihood.families import Poisson
from formulasmooth._models.mixed.predictor import predictor_of
from formulasmooth._models.mixed.quadrature import is_integrable
from formulasmooth._numerics.elimination import cross_products
from formulasmooth._numerics.group_columns import BlockColumns
from formulasmooth._report.anova_table import anova_table
from formulasmooth._state.regression import RegressionState
from formulasmooth._tools.checks import positions
from formulasmooth._tools.inference.mixed_terms import TITLES, takes_f, wald_table
from formulasmooth._tools.inference.nesting import fixed_within
from formulasmooth._tools.inference.scope import Effect
from formulasmooth._tools.inference.term_hypotheses import alone
from formulasmooth._tools.inference.terms import allowing_for_boundary, boundary_notes, tested

PROBE_PENALTY = 1e-8  # so slight a penalty leaves almost nothing of a vector that the random columns span
PROBE_TOLERANCE = 1e-3  # the share of that vector which may be left
PLANE_POINTS = 15  # the most that two effects take over from a model with one, since their cost is the square


def by_maximum_likelihood(fit: Any) -> Any:
    """The fit itself, unless it is by REML, whose criterion does not compare across fixed effects."""
    return (
        fit.update(reml=False)
        if bool(fit._state.design.random) and fit._state.call.options.get("reml", False)
        else fit
    )


def _is_glmer(state: Any) -> bool:
    return bool(state.design.random) and not state.method.additive_errors


def by_one_approximation(fits: Sequence[Any]) -> list[Any]:
    """The fits, with every ``glmer`` by the finest rule among them, or by Laplace's if one has no other."""
    states = [fit._state for fit in fits if _is_glmer(fit._state)]
    rules = {1: max((state.statistics.choices["quadrature"] for state in states), default=1)}
    if not all(is_integrable(predictor_of(state).basis.layout) for state in states):
        rules[1] = 1
    else:
        planes = [
            state.statistics.choices["quadrature"]
            for state in states
            if predictor_of(state).basis.layout.shapes[0][1] == 2
        ]
        rules[2] = max([min(rules[1], PLANE_POINTS), *planes])

    def refitted(fit: Any) -> Any:
        points = rules.get(predictor_of(fit._state).basis.layout.shapes[0][1], 1)
        return fit if fit.quadrature == points else fit.update(quadrature=points)

    return [refitted(fit) if _is_glmer(fit._state) else fit for fit in fits]


def comparable(fits: Sequence[Any]) -> bool:
    """Whether the fits' likelihoods compare: none is restricted, or all are, to the same fixed effects."""
    states = [fit._state for fit in fits]
    restricted = [bool(state.design.random) and state.call.options.get("reml", False) for state in states]
    return not any(restricted) or (
        all(restricted) and len({frozenset(s.design.column_names) for s in states}) == 1
    )


def _parameters(state: RegressionState) -> int:
    if bool(state.design.random):
        return int(state.statistics.parameters)
    if not state.method.unpenalised or state.design.absorbed:
        raise Error(
            f"A mixed model is tested against another, or against an lm or glm without absorbed factors, and "
            f"{state.call} is neither. Rank them with fs.compare."
        )
    return int(state.edf) + state.family.extra_parameters


def likelihood_ratios(fits: Sequence[Any], test: str | None) -> pd.DataFrame:
    """The models in order of size, each tested against the one before it."""
    if one_of("test", test, (None, "F", "Chisq")) == "F":
        raise Error(
            "Mixed models are compared by their likelihoods. Leave out test=, or test one model's terms."
        )
    order = sorted(range(len(fits)), key=lambda i: _parameters(fits[i]._state))
    for small, large in pairwise(order):
        if not _within(fits[small]._state, fits[large]._state):
            raise Error(
                f"The models are not nested: model {small + 1} ({fits[small]._state.call}) is no special "
                f"case of model {large + 1} ({fits[large]._state.call}), so no test applies. Rank them with "
                "fs.compare."
            )
    refits = by_one_approximation([by_maximum_likelihood(fits[i]) for i in order])
    states = [fit._state for fit in refits]
    counts, logs = (
        np.array([_parameters(s) for s in states]),
        np.array([s.statistics.log_likelihood for s in states]),
    )
    df, chisq = np.diff(counts, prepend=math.nan), np.maximum(2 * np.diff(logs, prepend=math.nan), 0)
    columns = {"npar": counts, "aic": [f.aic for f in refits], "bic": [f.bic for f in refits]}
    p_value = allowing_for_boundary(states, df, chisq, tested(df, chisq, 1, math.inf, "Chisq")["p_value"])
    columns |= {"log_likelihood": logs, "chisq": chisq, "df": df, "p_value": p_value}
    notes = [_refit_note(fit._state) for fit in refits if fit not in fits][:1] + boundary_notes(states)
    if len({sum(len(term.column_names) for term in state.design.random) for state in states}) > 1:
        notes.append("A variance of zero is at the edge of its range, so its p-value is conservative.")
    heading = ["Likelihood ratio tests", "", *(f"Model {i + 1}: {fits[i].formula}" for i in order)]
    titles = {"bic": "BIC", "log_likelihood": "logLik", "p_value": "Pr(>Chisq)"}
    return anova_table(pd.DataFrame(columns, index=np.add(order, 1)), heading, notes, titles)


def _refit_note(state: RegressionState) -> str:
    if state.method.additive_errors:
        return "Models fitted by REML were refitted by maximum likelihood."
    rule = "Laplace's method" if state.statistics.choices["quadrature"] == 1 else "adaptive quadrature"
    return f"The models approximated their likelihoods differently, so some were refitted by {rule}."


def _within(small: RegressionState, large: RegressionState) -> bool:
    """Whether the large model has the small one's family, and spans its fixed and its random columns."""
    a, b = small.family, large.family
    if a.link != b.link or not (a.name == b.name or (a.name == Poisson.name and isinstance(b, Poisson))):
        return False
    if not bool(small.design.random):
        return fixed_within(small, large)
    if not (bool(large.design.random) and fixed_within(small, large)):
        return False
    inner, outer = (
        BlockColumns(predictor_of(s).basis.columns(s.frame.rows).groups, np.empty((s.n, 0)))
        for s in (small, large)
    )
    probe = inner.times(np.random.default_rng(0).normal(size=inner.shape[1]))
    factor = cross_products(outer).eliminate(PROBE_PENALTY)
    left = probe - outer.times(factor.coefficients(outer.sums(probe)))
    return bool(np.linalg.norm(left) <= PROBE_TOLERANCE * np.linalg.norm(probe))


def deletions(fit: Any, terms: Sequence[Term], cost: float, test: str | None, title: str) -> pd.DataFrame:
    """Satterthwaite's F test of each term of a linear model, or else the test of a refit without it."""
    state: RegressionState = fit._state
    design = state.design
    if takes_f(state, test):
        refuse_unused("on Satterthwaite's F tests", 'Add test="Chisq", which refits.', criterion=cost != 2)
        frame = wald_table(state, terms, [alone(state, term) for term in terms], True)
        heading = ["Single term deletions using Satterthwaite's method", "", "Model:", state.call.formula]
        return anova_table(frame, heading, (), TITLES)
    whole, own = by_maximum_likelihood(fit), state.frame
    data = design.with_env_columns(state.call.table).take(positions(own.rows))
    alike: dict[str, Any] = {"data": data, "weights": own.weights if own.weighted else None}
    if _is_glmer(state):
        alike["quadrature"] = state.statistics.choices["quadrature"]
    states = [whole._state]
    for term in progress(terms, len(terms), "Refitting"):
        states.append(whole.update(f". ~ . - {Effect.of(term.variables).text}", **alike)._state)
    df = np.array([states[0].statistics.parameters - s.statistics.parameters for s in states], dtype=float)
    tests = tested(
        df,
        np.maximum(
            [(-2 * s.statistics.log_likelihood) - (-2 * states[0].statistics.log_likelihood) for s in states],
            0,
        ),
        1,
        math.inf,
        "Chisq",
    )
    df[0] = math.nan
    index = pd.Index(["<none>", *(term.name for term in terms)], name="term")
    table = pd.DataFrame(
        {"df": df, "aic": [s.statistics.information(cost) for s in states], **tests}, index=index
    )
    heading = ["Single term deletions", "", "Model:", state.call.formula]
    return anova_table(table, heading, (), {"aic": title, "chisq": "LRT", "p_value": "Pr(>Chi)"})
