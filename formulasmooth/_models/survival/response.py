"""The checks on a survival model's response."""

import numpy as np

from formulasmooth._base import Error, Mask, listing
from formulasmooth._formula import Design, ModelFrame, label
from formulasmooth._formula.functions.survival import ENDS, WRITE_EVENT


def kind_of(design: Design) -> str:
    """The name of the response's first column, which tells how its times are censored."""
    assert design.response_variable
    return design.response_variable.suffixes[0]


def causes_of(design: Design) -> list[str]:
    """The labels of censoring and of each cause, if the status is a factor of competing risks."""
    assert design.parsed.response
    coding = design.learnt.calls[design.parsed.response.node.key][0].args[1]
    return [] if coding in ((), (0, 1), (1, 2)) else list(map(label, coding))


def refuse_rows(frame: ModelFrame, wrong: Mask, fault: str, remedy: str) -> None:
    """Raise an error that names these rows, if there are any."""
    if wrong.any():
        rows = f"row{'s' if wrong.sum() > 1 else ''} {listing(frame.rows.index[wrong])}"
        raise Error(f"{frame.design.response} has {fault} in {rows}. {remedy}")


def require_one_cause(frame: ModelFrame) -> None:
    """Refuse a status that is a factor, and one that has no event."""
    if causes := causes_of(frame.design):
        raise Error(
            f"The status is a factor with the levels {listing(causes)}, and this model is of one kind of "
            f"event. {WRITE_EVENT} For the chance of each cause, use fs.survfit."
        )
    if not frame.y[:, 2].any():
        raise Error(
            f"{frame.design.response} has no events in the {len(frame.y):,} rows used, so there is nothing "
            "from which to estimate a hazard. The status is 1, or TRUE, for an event and 0 for censoring."
        )


def require_follow_up(frame: ModelFrame) -> None:
    """Refuse a response that is not a time from the start of follow-up."""
    if kind_of(frame.design) == ENDS:
        raise Error("Times that are censored on the left or in intervals have no risk sets. Use fs.survreg.")
    remedy = "Count time from the start of follow-up, and correct or drop those rows."
    refuse_rows(frame, np.minimum(frame.y[:, 0], frame.y[:, 1]) < 0, "a negative time", remedy)
