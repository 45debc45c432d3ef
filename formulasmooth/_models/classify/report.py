"""The settings, estimates and notes in the summary of a classifier."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Vector, listing
from formulasmooth._models.classify.discriminant import Discriminant, Linear
from formulasmooth._models.gam.result import smooth_table
from formulasmooth._models.mixed.report import component_notes, quadrature_notes, random_block
from formulasmooth._report import Block, Facts, TableBlock, Text, counted, number, together
from formulasmooth._report.leverage import hat_facts, leverage
from formulasmooth._report.summary import coefficient_table, quartiles, with_one_legend
from formulasmooth._smoothing import harden
from formulasmooth._state import ClassifierState, Estimates

MASKED = 0.5  # a class is masked if least squares gets right under this share of the rows that lda does


def settings_of(state: ClassifierState) -> list[tuple[str, str]]:
    """The method, and its tuning value or prior."""
    pairs = [("Method", state.method.name)]
    if state.tuning:
        name, text = state.tuning.setting()
        pairs.append((name, text.replace("out error", "out Brier score")))
    if isinstance(state.rule, Discriminant):
        pairs.append(("Prior", ", ".join(number(share, 3) for share in state.rule.priors)))
    return [*pairs, *state.method.settings]


def estimate_blocks(state: ClassifierState, chosen: Estimates | None) -> list[Block]:
    """The axes of ``lda``, or the coefficients and the deviance of a likelihood."""
    if isinstance(state.rule, Linear) and state.rule.axis_names:
        axes, names = state.rule.axes, state.rule.axis_names
        cells = list(zip(*(together(column) for column in axes.scaling.T.tolist()), strict=True))
        scaling = TableBlock("Coefficients of linear discriminants:", names, cells, state.rule.classes.names)
        return [scaling, TableBlock("Proportion of trace:", names, [[f"{own:.4f}" for own in axes.shares]])]
    return likelihood_blocks(state, chosen)


def likelihood_blocks(state: ClassifierState, chosen: Estimates | None) -> list[Block]:
    """The coefficients and the deviance, if there is a likelihood. They need no rows."""
    if not state.family.has_likelihood:
        return []
    own = state.statistics
    facts = [("Residual deviance", f"{own.deviance:.2f}"), ("AIC", f"{own.information(2):.2f}")]
    tables = [] if state.predictor.separated else _coefficient_blocks(state, chosen or Estimates(state))
    if state.design.random:
        tables.insert(0, random_block(state, []))
    if state.design.smooths:
        tables.append(smooth_table(own["smooth_tests"], robust=bool(chosen)))
    if not state.method.unpenalised:
        points = own.choices.get("quadrature", 1)
        rule = "Laplace's approximation" if points == 1 else f"adaptive quadrature, {points} points"
        criterion = "maximum likelihood" if "quadrature" in own.choices else "REML"
        facts.insert(0, ("Fitted by", f"{criterion} ({rule})"))
    return [*tables, Facts(facts, "Likelihood:")]


def _coefficient_blocks(state: ClassifierState, chosen: Estimates) -> list[Block]:
    classes = state.labels.index()
    tests = pd.DataFrame(chosen.tests()._asdict(), chosen.coefficients.index())
    if state.predictor.link == "logit":
        ordinary, first = len(state.design.column_names), classes[0]
        parts = {f"Log odds of {each} against {first}:": tests.xs(each)[:ordinary] for each in classes[1:]}
    else:
        slopes, cuts = len(state.design.column_names) - 1, len(classes) - 1
        parts = {"Log odds of a higher class:": tests.iloc[:slopes], "Cut-points:": tests.iloc[-cuts:]}
    tables = [
        coefficient_table(list(part.index), part.to_numpy().T, chosen.df, title)
        for title, part in parts.items()
        if len(part)
    ]
    blocks: list[Block] = [*with_one_legend(tables)] if tables else []
    return [*blocks, Text([f"Standard errors: {chosen.name}"])] if chosen.name else blocks


def leverage_lines(state: ClassifierState) -> list[tuple[str, str]]:
    """For a likelihood, the rows' shares of the information, ``tr(V I_i)``, and those that stand out."""
    if not state.family.has_likelihood:
        return []
    hat = state.rule.hat
    return hat_facts(quartiles(hat), leverage(state.frame.rows.index, hat, hat[:0], state.edf / state.n))


def notes_on(state: ClassifierState, by_lda: Callable[[], ClassifierState]) -> list[str]:
    """What a reader should know about the search, separation, masking and rows that cannot be classified."""
    notes = []
    if state.tuning and state.tuning.from_data:
        notes.append(
            f"The {state.tuning.argument} was chosen from these data, which flatters the leave-one-out "
            "error. fs.cross_validate chooses it again in each fold."
        )
        notes += state.tuning.notes()
    if state.predictor.separated:
        notes.append(
            "There is separation among the classes, so the likelihood has no maximum. The predictions "
            "are those near its limit, where some probabilities are 0 or 1, and there are no coefficients."
        )
    if state.design.random:
        notes += (quadrature_notes(state) if state.workings.own else []) + component_notes(state)
    if state.design.smooths:
        notes.append("Hat values and leave-one-out error take the penalties as known.")
    notes += _masking_notes(state, by_lda)
    if stranded := int((state.left_out < 0).sum()):
        rows = counted(stranded, "row")
        notes.append(f"Leave-one-out error counts {rows} as wrong that the others cannot classify.")
    return notes


def _recall(state: ClassifierState) -> Vector:
    """The weighted share of each class's own rows that the fit gets right."""
    codes, weights = state.codes, state.frame.weights
    right = harden(state.probabilities()) == codes
    return np.bincount(codes, weights * right) / np.bincount(codes, weights)


def _masking_notes(state: ClassifierState, by_lda: Callable[[], ClassifierState]) -> list[str]:
    """Masking is described in The Elements of Statistical Learning, section 4.2."""
    classes = state.labels.index()
    if state.call.options["method"] != "lm" or len(classes) < 3 or (found := _recall(state)).min() >= MASKED:
        return []
    masked = found == 0
    with suppress(Error):  # if lda refuses these data, there is nothing to compare with
        masked = found < MASKED * _recall(by_lda())
    if not masked.any():
        return []
    shares = [f"{c} ({s:.0%} correct)" for c, s in zip(classes[masked], found[masked], strict=True)]
    return [
        f"{'Class' if len(shares) == 1 else 'Each of the classes'} {listing(shares)} is masked: another "
        "class scores higher on most of its rows. Least squares does this to a class that lies between "
        'others, and method="lda" and "logistic" do not.'
    ]
