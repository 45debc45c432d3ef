"""The settings and notes in the summary of a classifier."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from formulasmooth._base.arrays import Vector
from formulasmooth._base.errors import Error, listing
from formulasmooth._models.classify.discriminant import Discriminant
from formulasmooth._models.classify.logistic import Logistic
from formulasmooth._report.numbers import counted, number
from formulasmooth._smoothing.classes import harden
from formulasmooth._state.classifier import ClassifierState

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


def notes_on(state: ClassifierState, by_lda: Callable[[], ClassifierState]) -> list[str]:
    """What a reader should know about the search, separation, masking and rows that cannot be classified."""
    notes = []
    if state.tuning and state.tuning.from_data:
        notes.append(
            f"The {state.tuning.argument} was chosen from these data, which flatters the leave-one-out "
            "error. fs.cross_validate chooses it again in each fold."
        )
        notes += state.tuning.notes()
    if isinstance(state.rule, Logistic) and state.rule.separated:
        notes.append(
            "There is separation among the classes, so the likelihood has no maximum. The predictions "
            "are those near its limit, where some probabilities are 0 or 1, and there are no coefficients."
        )
    notes += _masking_notes(state, by_lda)
    if stranded := int((state.left_out < 0).sum()):
        notes.append(
            f"Leave-one-out error counts {counted(stranded, 'row')} as wrong that the others cannot classify."
        )
    return notes


def _recall(state: ClassifierState) -> Vector:
    """The weighted share of each class's own rows that the fit gets right."""
    codes, weights = state.labels.codes, state.frame.weights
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
