"""Whatever the text, the outcome is a design that replays, or an fs.Error."""

import pickle
import random

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs
from formulasmooth._formula import model_frame, update_formula
from formulasmooth._formula.functions import vocabulary

pytestmark = pytest.mark.filterwarnings("ignore::formulasmooth.FitWarning")

DATA = pd.DataFrame(
    {
        "y": np.sin(np.arange(12.0)),
        "x": np.arange(12.0),
        "a b": [np.nan, *range(11)],
        "g": list("abc") * 4,
        "o": pd.Categorical(list("uv") * 6, ordered=True),
        "b": [True, False, False] * 4,
        "t": pd.date_range("2024-01-01", periods=12),
    }
)
COLUMNS = ["x", "x", "x", "y", "`a b`", "g", "o", "b", "t", "poly(x, 2)"]
CONSTANTS = [
    "0",
    "1",
    "2",
    "3",
    "-1",
    "0.5",
    "1e300",
    "1e999",
    "'a'",
    "T",
    "NA",
    "NULL",
    "Sum",
    "c()",
    "c(2, 7)",
]
OPERATORS = ["+", "-", "*", "/", ":", "^", "**", "%in%", "%%", "<", "==", "&", "|"]
FUNCTIONS = [
    *vocabulary.LEARNING,
    *(name for name in vocabulary.ROW_BY_ROW if "np." not in name),
    "np.clip",
    "s",
]
KEYWORDS = ["df", "knots", "degree", "labels", "levels", "ref", "Boundary.knots", "by", "k", "lower_bound"]
SCRAPS = [*"~()[],.`'\"!=#\\\n $%é²\0", ".mean()", "Q(", "not ", "stats::", "__import__", "lambda"]


def expression(rng, depth):
    roll = rng.random()
    if depth == 0 or roll < 0.2:
        return rng.choice(rng.choice([COLUMNS, CONSTANTS]))
    if roll < 0.4:
        return f"({expression(rng, depth - 1)} {rng.choice(OPERATORS)} {expression(rng, depth - 1)})"
    first = rng.choice([rng.choice(COLUMNS), expression(rng, depth - 1)])
    names = [rng.choice(["", "", f"{rng.choice(KEYWORDS)}="]) for _ in range(rng.choice([0, 0, 1, 1, 2, 3]))]
    args = [first, *(name + expression(rng, rng.choice([0, 0, 1])) for name in names)]
    return f"{rng.choice([*FUNCTIONS, *['I'] * 10])}({', '.join(args)})"


def nearly_valid(rng):
    return f"y ~ {expression(rng, 2)}"


def scrambled(rng):
    pieces = rng.choices([*COLUMNS, *CONSTANTS, *OPERATORS, *SCRAPS], k=rng.randrange(6))
    return rng.choice(["y ~ ", "y ~ x", "~", ""]) + "".join(pieces)


def gives_a_design(text):
    try:
        frame = model_frame(text, DATA, response="any", smooths="s(" in text)
    except fs.Error:
        return False
    matrix = frame.rows[:]
    design = pickle.loads(pickle.dumps(frame.design))
    assert np.isfinite(matrix).all(), text
    assert_allclose(design.evaluate(DATA.loc[frame.rows.index])[:], matrix, atol=1e-9, err_msg=text)
    again = model_frame(update_formula(design, ". ~ ."), DATA, response="any", smooths="s(" in text)
    assert again.rows.shape[1] == matrix.shape[1], text
    return True


@pytest.mark.parametrize("make", [nearly_valid, scrambled])
def test_any_string_gives_a_design_or_an_error(make):
    rng = random.Random(0)
    designs = sum(gives_a_design(make(rng)) for _ in range(1500))
    assert 30 < designs < 1200
