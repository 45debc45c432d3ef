"""A user's script, which mypy and pyright must accept. Each ignored line must be an error to both."""

from typing import assert_type

import pandas as pd
from matplotlib.axes import Axes

import formulasmooth as fs

cars = fs.datasets.load("mtcars")
line = fs.lm("mpg ~ wt", cars)
assert_type(line, fs.LinearFit)
assert_type(line.update(". ~ . + hp"), fs.LinearFit)
assert_type(fs.step(line), fs.LinearFit)
assert_type(line.predict(cars), pd.Series)
assert_type(line.predict(cars, interval="confidence", level=0.9), pd.DataFrame)
assert_type(line.predict(type="terms"), pd.DataFrame)
assert_type(line.tidy(cov="HC3", level=0.95), pd.DataFrame)
assert_type(line.plot("qq"), Axes)
assert_type(line.summary().to_latex(caption="A line"), str)
assert_type(fs.glm("carb ~ wt", cars, "poisson").deviance, float)
assert_type(fs.lmer("mpg ~ wt + (1 | cyl)", cars).predict(cars, random=False), pd.Series)
assert_type(fs.cross_validate(fs.loess("mpg ~ wt", cars, span="loocv")), pd.Series)
assert_type(fs.__version__.split("."), list[str])

fs.glm("carb ~ wt", cars, family="poison")  # type: ignore[arg-type]
line.tidy(cov="HC9")  # type: ignore[arg-type]
line.predict(newdata=cars)  # type: ignore[call-overload]
print(line.coefficients)  # type: ignore[attr-defined]
fs.aov("mpg ~ wt", cars)  # type: ignore[attr-defined]
