"""``drop1`` and ``add1``: a fit against the models that differ from it by one term."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Error, NullDistribution, Positions, Vector, listing, progress, refuse_unused
from formulasmooth._base.public import InformationCriterion
from formulasmooth._formula import Design, Formula, parse, update_formula
from formulasmooth._report.anova_table import anova_table
from formulasmooth._results import Fit
from formulasmooth._smoothing import Submodels, ratio
from formulasmooth._state import FitState, TermTest, estimates_of, parts_of
from formulasmooth._tools.inference import terms as _terms
from formulasmooth._tools.inference.anova import approximate_tests, likelihood_ratios
from formulasmooth._tools.inference.curve_test import NO_TEST
from formulasmooth._tools.inference.effects import Effect, as_formula, by_part, effects_of
from formulasmooth._tools.inference.step import Refits, Scope
from formulasmooth._tools.inference.wald_tests import TITLES, TermHypotheses, wald_table, wald_test
from formulasmooth._tools.refit import refitted

NO_SMOOTHED_TEST = (
    "A term has no test if the model without it is as flexible, or fits as well, once its smooths are "
    "refitted. fs.anova of the model with the term tests it with the smooths held."
)


def drop1(
    fit: Fit,
    terms: str | Sequence[str] | None = None,
    *,
    criterion: InformationCriterion | float = "aic",
    test: NullDistribution | None = None,
) -> pd.DataFrame:
    """Leave out each term in turn, on the fit's own rows. R: ``drop1``.

    The table has the row ``<none>``, then a row per term. For an ``lm``: ``df``, ``sum_sq``, ``rss``,
    ``aic``, ``f``, ``p_value``. For a ``glm`` or a classifier: ``df``, ``deviance``, ``aic``, ``chisq`` or
    ``f``, ``p_value``. ``aic`` is R's ``extractAIC``, which for an ``lm`` differs from ``fit.aic`` by a
    constant. As in R, the quasi and Tweedie families have no such column.

    >>> fs.drop1(fs.lm("mpg ~ wt + hp", fs.datasets.load("mtcars")))["aic"].round(1).to_dict()
    {'<none>': 63.8, 'wt': 88.4, 'hp': 73.2}

    Parameters
    ----------
    fit : a fit whose terms have separate effects
        An ``lmer`` gets Satterthwaite's F tests, as in lmerTest, with ``df``, ``den_df`` and no ``<none>``.
        A ``glmer``, or an ``lmer`` with ``test="Chisq"``, is refitted by maximum likelihood for each term.
        So is a ``gam``, by its own criterion: a smooth is a term, and the test is ``anova``'s of two gams.
        Fits from ``rq`` and ``rlm`` get Wald tests, with the columns of an ``lmer``.
    terms : str or list of str, optional
        The terms to try, by name or as a formula such as ``"~ x + g"`` or ``"~ ."``.
        By default, those that no interaction contains. Those of a part have names such as ``"zero~x"``.
    criterion : {"aic", "bic"} or float
        The cost of a coefficient in the ``aic`` column: 2, ``log(nobs)`` or this number. R: ``k``.
    test : {"F", "Chisq"}, optional
        By default the likelihood-ratio chi-square if the family fixes the dispersion, and F otherwise.
        An F test of a binomial or Poisson model uses Pearson's estimate of the dispersion.
    """
    state = _terms.require_terms("drop1", fit)
    design = state.design
    droppable = Refits(fit, None).droppable if design.parts else _terms.outermost
    tried = droppable(effects_of(design)) if terms is None else _named(design, terms)
    changes = SingleTerms(fit, state, tried, False, criterion, test)
    if changes.takes_wald(_terms.chosen_test(state, test)):
        return replace(changes, tried=[each for each in tried if terms or not each.part]).by_wald()
    if state.method.test is not TermTest.DEVIANCE:
        return changes.by_refits(Refits(fit, None))
    own = {term.variables: _terms.columns_of([term]) for term in design.terms}
    models, columns = state.workings.submodels(None), np.arange(len(design.column_names))
    return changes.by_deviance(models, columns, [own[term.variables] for term in tried])


def add1(
    fit: Fit,
    scope: str | Sequence[str] | Fit,
    *,
    criterion: InformationCriterion | float = "aic",
    test: NullDistribution | None = None,
) -> pd.DataFrame:
    """Add each term of a scope in turn, on the fit's own rows, for a table like ``drop1``'s. R: ``add1``.

    >>> fit = fs.lm("mpg ~ wt", fs.datasets.load("mtcars"))
    >>> fs.add1(fit, "~ . + hp + drat")["aic"].round(1).to_dict()
    {'<none>': 73.2, 'hp': 63.8, 'drat': 74.2}

    Parameters
    ----------
    fit : a fit whose terms have separate effects
        A mixed model is refitted by maximum likelihood, unless ``test="F"`` asks for Satterthwaite's test.
    scope : str, list of str, or fit
        The terms to try: a formula such as ``"~ . + z"`` or ``"~ .^2"``, their names, or a larger fit.
        An interaction is tried only if the model has those of its margins that are in the scope.
        For the terms of a part, write ``"zero ~ . + z"``, and put a semicolon between several formulas.
    criterion, test
        As for ``drop1``. An F test takes its dispersion from the model with the term.
    """
    state = _terms.require_terms("add1", fit)
    state.source.collect()  # the new columns need all the rows
    refits = None if state.method.test is TermTest.DEVIANCE else Refits(fit, _widened(scope, state.design))
    within = refits or Scope(state, _widened(scope, state.design))
    if not (tried := within.addable(start := within.start)):
        raise Error(f'The scope {scope!r} has no term that the model lacks. Name one, as in "~ . + z".')
    changes = SingleTerms(fit, state, tried, True, criterion, test)
    if changes.takes_wald(test):
        return changes.by_wald()
    if refits:
        return changes.by_refits(refits)
    groups = [within.coded(start, [term])[term.variables] for term in tried]
    return changes.by_deviance(within.models, within.columns(start, within.coded(start)), groups)


@dataclass(frozen=True)
class SingleTerms:
    """The terms to add to a fit or to drop from it, and the three ways to test them."""

    fit: Any
    state: FitState
    tried: Sequence[Effect]
    adding: bool
    criterion: str | float
    test: NullDistribution | None

    def takes_wald(self, test: str | None) -> bool:
        """Whether the test is by the covariance, as a mixed model's F test is."""
        kind = self.state.method.test
        return kind is TermTest.WALD or (kind is TermTest.LIKELIHOOD_RATIO and test == "F")

    def by_wald(self) -> pd.DataFrame:
        """The test that each term's coefficients are zero, in the model that has it."""
        state, test = self.state, wald_test(self.state, self.test)
        method, remedy = "Wald tests", "Leave it out."
        if state.method.test is not TermTest.WALD:
            method, remedy = "Satterthwaite's method", 'Add test="Chisq", which refits.'
        refuse_unused(f"with {method}", remedy, criterion=_terms.cost(self.criterion, state) != 2)
        hypotheses = {}
        for effect in self.tried:
            if effect.part:
                raise Error(f"{effect.name} is a term of the errors' variance, and has no F test. {remedy}")
            larger = self._with(effect) if self.adding else state
            [term] = (term for term in larger.design.terms if term.variables == effect.variables)
            estimates = estimates_of(larger)
            hypotheses[effect.name] = estimates, TermHypotheses(estimates, parts_of(larger)[0]).alone(term)
        heading, notes = self._heading(f" using {method}"), _terms.aliasing_notes(state)
        return anova_table(wald_table(hypotheses, test), heading, notes, TITLES[test])

    def by_deviance(self, models: Submodels, columns: Positions, groups: Sequence[Positions]) -> pd.DataFrame:
        """The change in deviance when each group of columns joins the fit's own, or leaves them."""
        state, test = self.state, _terms.chosen_test(self.state, self.test)
        _terms.warn_if_perfect(state)
        family, sign, own = state.family, 1 if self.adding else -1, models.score(columns)
        scores = [own, *(models.adding if self.adding else models.dropping)(columns, groups)]
        df, change = _terms.changes([own], scores) if self.adding else _terms.changes(scores, [own])
        deviance, misfits = own.deviance - sign * change, models.misfits(columns, scores[1:])
        notes = [] if self.adding else _terms.dispersion_notes(state, test)
        scale, left = _terms.dispersion(state, test)
        scales, lefts, gain = np.full(len(df), scale), left - df * self.adding, change
        if test == "Chisq" and family.has_likelihood and not family.known_dispersion:
            with np.errstate(invalid="ignore"):  # a perfect fit is infinitely likely
                scales[:], gain = 1, misfits - misfits[0]
        elif test == "F" and not family.known_dispersion:
            # Here R estimates the dispersion from the larger model's deviance, not from Pearson's statistic.
            scales[:] = list(map(ratio, deviance, lefts)) if self.adding else ratio(own.deviance, left)
        elif test == "F" and self.adding:
            scales[1:] = [_terms.dispersion(self._with(term), test)[0] for term in self.tried]
            notes = ["Each F test uses Pearson's estimate of the dispersion in the larger model."]
        aic = misfits + _terms.cost(self.criterion, state) * (own.rank + sign * df)
        return self._table(df, (change, deviance), aic, _terms.tested(df, gain, scales, lefts, test), notes)

    def by_refits(self, scope: Refits) -> pd.DataFrame:
        """The test that ``anova`` makes of the fit and of each refit."""
        test, cost = _terms.chosen_test(self.state, self.test), _terms.cost(self.criterion, self.state)
        own, smoothed = scope.state_with(scope.start), self.state.method.test is TermTest.APPROXIMATE
        test = self.test or "Chisq" if own.method.correlated else test
        statistic = test.lower() if smoothed else "chisq"
        rows, notes = list[list[float]](), []
        others = (
            [*scope.start, term] if self.adding else [each for each in scope.start if each != term]
            for term in progress(self.tried, len(self.tried), "Refitting")
        )
        for other in chain([own], map(scope.state_with, others)):
            pair = [own, other] if self.adding else [other, own]
            frame, remarks = approximate_tests(pair, test) if smoothed else likelihood_ratios(pair)
            notes += [remark for remark in remarks if remark != NO_TEST]
            sizes = frame.iat[1, 3], frame.iat[int(self.adding), 1]
            tests = frame.loc[2, [statistic, "p_value"]]
            rows.append([frame.at[2, "df"], *sizes, other.statistics.information(cost), *tests])
        df, change, deviance, aic, values, p_value = np.transpose(rows)
        # No test applies if the other smooths bend so much more that the smaller model has more df.
        values[df <= 0] = p_value[df <= 0] = np.nan
        if smoothed and np.isnan(p_value[1:]).any():
            notes.append(NO_SMOOTHED_TEST)
        outcomes = {statistic: values, "p_value": p_value}
        return self._table(df, (change, deviance) if smoothed else (), aic, outcomes, notes)

    def _with(self, term: Effect) -> FitState:
        return refitted(self.fit, formula=f". ~ . + {term.text}")._state

    def _heading(self, method: str = "") -> list[str]:
        kind = "additions" if self.adding else "deletions"
        return [f"Single term {kind}{method}", "", "Model:", _terms.model_text(self.state)]

    def _table(
        self, df: Vector, sizes: Sequence[Vector], aic: Vector, tests: dict[str, Vector], notes: list[str]
    ) -> pd.DataFrame:
        """Each column begins with the fit's own number. ``sizes`` are any deviances' changes and totals."""
        state, family, columns = self.state, self.state.family, {"df": np.append(np.nan, df[1:])}
        if sizes and state.method.additive_errors and not state.method.correlated:
            columns |= {"sum_sq": np.append(np.nan, sizes[0][1:]), "rss": sizes[1]}
        elif sizes:
            columns["deviance"] = sizes[1]
        if family.has_likelihood:
            columns["aic"] = aic
        else:
            where = f"on the {family.name} family, which has no AIC"
            refuse_unused(where, "Leave it out.", criterion=self.criterion != "aic")
        chisq = "LRT" if family.known_dispersion or not sizes else "scaled dev."
        titles = {"aic": "BIC" if self.criterion == "bic" else "AIC", "f": "F value", "chisq": chisq}
        titles["p_value"] = _terms.P_TITLES["F" if "f" in tests else "Chisq"]
        frame = _terms.by_term(columns | tests, ["<none>", *(term.name for term in self.tried)])
        notes = list(dict.fromkeys(_terms.separation_notes(state) + notes))
        return anova_table(frame, self._heading(), notes, titles)


def _named(design: Design, names: str | Sequence[str]) -> list[Effect]:
    """The terms with these names, whatever their spacing and the order within an interaction."""
    effects, designs = effects_of(design), {"": design, **design.parts}
    keys = [
        (name, key)
        for name, own in designs.items()
        for key in _keys(own.parsed) + [frozenset([call.whole.node.key]) for call in own.parsed.smooths]
    ]
    known = dict(zip(keys, effects, strict=True))
    # "s(x)" stands for "s(x, k=5)".
    labels = {term.name: f"{term.part}~{term.smooth}" for term in effects if term.smooth}
    found = []
    for name in list(names) if pd.api.types.is_list_like(names) else [names]:
        keys = []
        for part, text in by_part(labels.get(name, name), design).items() if isinstance(name, str) else ():
            written = update_formula(designs[part], text)
            keys += [(part, key) for key in _keys(parse(written, design.data_columns))]
        if not keys or not known.keys() >= set(keys):
            own = listing([term.name for term in effects], 12)
            raise Error(f"The model has no term {name!r}. Its terms are {own}.")
        found += keys
    return [known[key] for key in dict.fromkeys(found)]


def _keys(parsed: Formula) -> list[frozenset[str]]:
    keys = {part.name: part.node.key for part in parsed.variables}
    return [frozenset(keys[name] for name in term) for term in parsed.terms]


def _widened(scope: Any, design: Design) -> str:
    """The scope as formulas that hold the model's own terms too."""
    scope = as_formula(scope)
    texts = list(scope) if isinstance(scope, list | tuple | pd.Index) else [scope]
    if not all(isinstance(text, str) for text in texts):
        raise Error(f'scope must be a formula such as "~ . + z", a list of terms or a fit, not {scope!r}.')
    out = {"": "~ ."}
    for part, text in (each for own in texts for each in by_part(own, design).items()):
        left, _, right = text.partition("~")
        out[part] = f"{left or part}~{out.get(part, '~ .').partition('~')[2]} + {right}"
    return "; ".join(out.values())
