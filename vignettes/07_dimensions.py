# %% [markdown]
# # The curse of dimensionality
#
# Local methods assume almost nothing, and with enough data they find any smooth truth. So why fit anything
# else? Because they rely on having near neighbours, and with many predictors there are none.

# %%
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import formulasmooth as fs

rng = np.random.default_rng(0)

# %% [markdown]
# ## The nearest point is far away
#
# Scatter $N$ points evenly in the unit ball in $p$ dimensions, and stand at the centre. A ball of radius $r$
# holds a share $r^p$ of the volume, so the chance that all $N$ points lie outside it is $(1 - r^p)^N$. Set
# that to one half, and the median distance to the nearest point is
#
# $$\left(1 - 0.5^{1/N}\right)^{1/p}.$$
#
# To check it, we need points in the ball. The first $p$ coordinates of a random direction in $p + 2$
# dimensions are just that.


# %%
def radii(n, p):
    z = rng.normal(size=(n, p + 2))
    return np.linalg.norm(z[:, :p], axis=1) / np.linalg.norm(z, axis=1)


N, dimensions = 500, pd.Index([1, 2, 3, 5, 10, 20], name="p")
pd.DataFrame(
    {
        "formula": (1 - 0.5 ** (1 / N)) ** (1 / dimensions),
        "simulated": [np.median([radii(N, p).min() for _ in range(1000)]) for p in dimensions],
    },
    dimensions,
).round(3)

# %% [markdown]
# On a line, the nearest of 500 points is a thousandth of the way to the edge. In ten dimensions it is 0.518:
# more than half way.
#
# ## Most points are near the edge
#
# The outer tenth of the radius holds a share $1 - 0.9^p$ of the points. At the edge, the neighbours are all
# on one side, and to predict is to extrapolate.

# %%
pd.DataFrame(
    {"formula": 1 - 0.9**dimensions, "simulated": [np.mean(radii(20_000, p) > 0.9) for p in dimensions]},
    dimensions,
).round(2)

# %% [markdown]
# ## The mode is not typical
#
# It is no better if the data crowd towards the middle. A standard normal has its greatest density at the
# origin in any dimension. But there is so little room there that the points lie in a shell, at a distance of
# about $\sqrt p$.

# %%
distances = {p: np.linalg.norm(rng.normal(size=(2000, p)), axis=1) for p in (1, 10, 100)}
shells = [fs.density("~ distance", {"distance": each}, bounds=(0, None)) for each in distances.values()]
fs.overlay(*shells, labels=[f"p = {p}" for p in distances], points=False);

# %%
print(f"nearest to the mode, of 2,000 points in 100 dimensions: {distances[100].min():.1f}")

# %% [markdown]
# Someone who is average in each of a hundred independent ways would be the strangest person in the sample.
#
# ## One neighbour against least squares
#
# Take 500 rows in a cube, with noise of variance 1/4. The truth depends on the first predictor only, and the
# others are distractions that neither method knows to ignore. We try a straight truth and a curved one, and
# work out the exact error at new points.


# %%
def cube(n, p):
    return pd.DataFrame(rng.uniform(-1, 1, (n, p)), columns=[f"x{j + 1}" for j in range(p)])


def errors(truth, p):
    train, test = cube(500, p), cube(1000, p)
    train["y"] = truth(train) + rng.normal(0, 0.5, 500)
    fits = {"1-NN": fs.knn("y ~ .", train, k=1), "least squares": fs.lm("y ~ .", train)}
    return {name: fs.bias_variance(fit, truth, 0.5, at=test)["mse"].mean() for name, fit in fits.items()}


# %% [markdown]
# With one neighbour, each row is its own fit, and the package warns of that:

# %%
with warnings.catch_warnings(record=True) as caught:
    errors(lambda d: d["x1"], p=2)
print(caught[0].message)

# %% [markdown]
# We want only its predictions, so we turn that warning off.

# %%
warnings.filterwarnings("ignore", "The fit passes through all", fs.FitWarning)
truths = {"straight: 2 x1": lambda d: 2 * d["x1"], "curved: 3 x1²": lambda d: 3 * d["x1"] ** 2}

_, axes = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True)
for (name, truth), ax in zip(truths.items(), axes, strict=True):
    table = pd.DataFrame([errors(truth, p) for p in range(1, 21)], pd.RangeIndex(1, 21, name="p"))
    table.plot(ax=ax, title=name, style=["-o", "--s"], ylabel="squared bias + variance")
    ax.set_xticks([1, 5, 10, 15, 20])

# %% [markdown]
# The error of 1-NN starts at its variance, 1/4, and climbs as the nearest row gets further away. When the
# truth is straight, least squares pays only about $\sigma^2/n$ for each predictor, which hardly shows. When
# it is curved, least squares is badly biased and loses at first. But its error barely grows, and by about
# seven predictors the wrong model has overtaken the one that assumes nothing.
#
# ## The way out: additive models
#
# Least squares escapes the curse by assuming a structure. We can assume a much weaker one:
#
# $$y = \beta_0 + f_1(x_1) + \dots + f_p(x_p) + \varepsilon.$$
#
# Each $f_j$ may be any smooth curve, but it is a curve in *one* variable, where neighbours are near. Here are
# ten predictors, of which three matter.


# %%
def additive(d):
    return 3 * d["x1"] ** 2 + np.sin(4 * d["x2"]) + d["x3"]


train, test = cube(500, 10), cube(2000, 10)
train["y"] = additive(train) + rng.normal(0, 0.5, 500)

fits = {
    "least squares": fs.lm("y ~ .", train),
    "k-NN, best k": fs.knn("y ~ .", train),
    "additive": fs.gam("y ~ " + " + ".join(f"s({name})" for name in test), train, method="reml"),
}
noiseless = test.assign(y=additive(test))  # so that the test error is the distance from the truth
fs.compare(**fits, test=noiseless)[["edf", "loocv", "test_error"]].round(2)

# %%
_, axes = plt.subplots(1, 4, figsize=(11, 3.2), sharey=True)
fits["additive"].plot("terms", x=["x1", "x2", "x3", "x4"], ax=axes);

# %% [markdown]
# The additive model is far closer to the truth than either rival, and its leave-one-out error is little
# above the noise variance of 0.25. It finds the parabola, the wave and the line, and leaves an idle
# predictor such as x4 nearly flat.
#
# That truth was additive by design, and real data need not be. Here is ozone in New York, against
# sunlight, wind and temperature.

# %%
air = fs.datasets.load("airquality")[["Ozone", "Solar.R", "Wind", "Temp"]].dropna()
ozone = fs.gam("Ozone ~ s(Solar.R) + s(Wind) + s(Temp)", air, method="reml")
ozone.plot();

# %% [markdown]
# We score the three methods by ten-fold cross-validation, which repeats their tuning in each fold. Then we
# add seven columns of pure noise, and score them again.


# %%
def scores(data):
    curves = " + ".join(f"s({name}, k=5)" for name in data.columns.drop("Ozone"))
    fits = {
        "least squares": fs.lm("Ozone ~ .", data),
        "k-NN, best k": fs.knn("Ozone ~ .", data),
        "additive": fs.gam(f"Ozone ~ {curves}", data, method="reml"),
    }
    return {name: fs.cross_validate(fit).mean() for name, fit in fits.items()}


padded = air.join(cube(len(air), 7).set_axis(air.index))
pd.DataFrame({"3 predictors": scores(air), "with 7 of noise": scores(padded)}).round(-1)

# %% [markdown]
# With three predictors, neighbours are still near, and k-NN is the best. The noise nearly doubles its error
# and makes it the worst. The additive model hardly notices, and keeps its lead over least squares.
#
# Next, [classification](08_classification.ipynb) sets the same rigid and local methods to choosing a class.
