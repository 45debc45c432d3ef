"""What a joint fit is, in the user's terms, when its likelihood is highest at the edge of the parameters."""

import math
from typing import cast

import numpy as np

from formulasmooth._base import listing
from formulasmooth._families import JointFamily
from formulasmooth._families.student_t import DF
from formulasmooth._families.tweedie import POWER
from formulasmooth._state.additive import AdditivePredictor
from formulasmooth._state.regression import RegressionState

AT_LIMIT = 40.0  # the linear predictor of a part that is at its limit in every row; its inverse logit is 1
POISSON = "The counts vary no more than Poisson counts, so theta is infinite and this is the Poisson fit."
OF_CONSTANTS = {
    ("theta", math.inf): f'{POISSON} Use family="poisson".',
    ("theta", 0.0): "The positive counts are so skewed that theta goes to 0, and the mean before truncation "
    "with it. They then have the logarithmic distribution, and the slopes and predictions are its own.",
    ("power", POWER.least): f"The power is at its lower bound, {POWER.least}, as it is for counts. For "
    'those, use "poisson" or "negative_binomial"; otherwise give power=.',
    ("power", POWER.most): f"The power is at its upper bound, {POWER.most}, as it often is without zeros. "
    'Use "gamma", with hurdle= for any zeros.',
}
OF_TAILS = {  # these are ordinary outcomes, which need no warning
    ("df", math.inf): "The tails are no heavier than normal ones, so df is infinite: this is the normal fit.",
    ("df", DF.least): f"The tails are so heavy that df is at its lower bound, {DF.least}.",
}
OF_PARTS = {
    ("zero", -AT_LIMIT): "The chance of an extra zero goes to 0 in every row, so the zero part has no "
    "finite estimates and the rest is the fit without it. Leave out zero=.",
    ("hurdle", -AT_LIMIT): "The response is never 0, so the hurdle has no finite estimates. The rest is the "
    "fit of a family that cannot give 0.",
    ("dispersion", AT_LIMIT): f'{POISSON} Use family="poisson", without dispersion=.',
}


def limit_notes(state: RegressionState, tails: bool = True) -> list[str]:
    """A note for each constant and each part that is at a limit, and one for any separation."""
    if not state.family.is_joint:
        return []
    family, own = cast(JointFamily, state.family), state.linear.coefficients
    known = OF_CONSTANTS | OF_TAILS if tails else OF_CONSTANTS
    notes = [known[pair] for pair in family.values.items() if pair in known and pair[0] not in family.given]
    infinite = np.isinf(own.estimates)
    for name, span in cast(AdditivePredictor, state.predictor).places:
        if name not in state.design.parts or not state.design.parts[name].intercept:
            continue
        if note := OF_PARTS.get((family.zeros if name == "zero" else name, own.basis_estimates[span.start])):
            notes.append(note)
            infinite[span] = False
    if family.values.get("theta") == 0:
        infinite[: int(state.design.intercept)] = False
    if infinite.any():
        notes.append(
            "Separation: the fitted mean, chance of a zero or dispersion goes to the end of its range in "
            "some rows, as when a level has only zeros or none, so there is no finite estimate for "
            f"{listing(np.array(own.names)[infinite].tolist())}. The other estimates and the predictions are "
            "those of that limit. Drop or coarsen the term that separates, or test it with fs.anova."
        )
    return notes
