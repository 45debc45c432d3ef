# %% [markdown]
# # The hat matrix
#
# A fitted value is a weighted sum of the responses. Once you can see the weights, you can see which rows
# a fit depends on, and what would happen if one of them were wrong.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import formulasmooth as fs

cars = fs.datasets.load("cars")
fit = fs.lm("dist ~ speed", cars)

# %% [markdown]
# ## Regression is a linear filter
#
# Put the least-squares coefficients into $\hat y = X\hat\beta$ and you get
#
# $$\hat y = H y, \qquad H = X (X^T X)^{-1} X^T.$$
#
# $H$ puts the hat on $y$. It is made from the predictors alone, so it is a fixed filter: the same matrix
# fits a line to *any* responses at these speeds, even pure noise.

# %%
H = fit.smoother_matrix()
noise = np.random.default_rng(0).normal(size=50)
refit = fit.update(data=cars.assign(dist=noise))

print("H @ dist is the fit:         ", np.allclose(H @ cars["dist"], fit.fitted))
print("H @ noise is the fit to it:  ", np.allclose(H @ noise, refit.fitted))
print("filtering twice adds nothing:", np.allclose(H @ H, H))

# %% [markdown]
# Each row of $H$ is the recipe for one fitted value. Here are the whole matrix, and the recipes at three
# speeds. Under them is the same for loess, whose matrix is usually called $S$.

# %%
_, axes = plt.subplots(2, 2, figsize=(10, 6.5), width_ratios=(1, 1.3))
for each, (left, right) in zip([fit, fs.loess("dist ~ speed", cars, span=0.5)], axes, strict=True):
    each.plot("matrix", ax=left)
    each.plot("weights", ax=right, at=[7, 15, 23]).margins(y=0.25)

# %% [markdown]
# The line listens to every car. To predict at 23 mph it even gives the slowest cars *negative* weight: if
# they had taken longer to stop, the line would tip and that prediction would fall. Loess listens only to
# cars of about the same speed.
#
# ## Leverage
#
# The diagonal entry $h_i$ is the weight of a row in its own fitted value. It is called the hat value, or
# leverage. For a line, $h_i = 1/n + (x_i - \bar x)^2 / S_{xx}$, so it grows away from the mean speed.

# %%
fit.plot("leverage");

# %%
print(f"sum of the hat values: {fit.hatvalues.sum():.4f}")

# %% [markdown]
# The hat values add up to the number of coefficients. For a smoother, which has no coefficients to count,
# that sum is the definition of its *effective degrees of freedom*, `fit.edf`.
#
# ## Moving a point
#
# Add 100 feet to one car's distance, and its fitted value rises by $100 h_i$. We try a car of middling
# speed, and then the slowest.


# %%
def moved(row):
    return fit.update(data=cars.assign(dist=cars["dist"] + 100 * (cars.index == row)))


_, axes = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True)
for row, ax in zip([24, 0], axes, strict=True):
    fs.overlay(after=moved(row), before=fit, ax=ax)
    speed, dist = cars.loc[row]
    ax.annotate("", (speed, dist + 100), (speed, dist), arrowprops={"arrowstyle": "->"})
    rise = moved(row).fitted[row] - fit.fitted[row]
    print(f"{speed} mph: hat value {fit.hatvalues[row]:.4f}, and the fit rises by {rise:.2f} ft")

# %% [markdown]
# In the middle, the point lifts the line a little. At the end, it turns it.
#
# To do this with the mouse, call `fs.explore(fit)`. You can drag, add and remove points, and watch the
# coefficients and the hat values follow. Dragging up and down leaves the hat values alone; dragging
# sideways changes them. It needs a live figure: `%matplotlib widget` in a notebook, with ipympl installed,
# or `plt.show()` in a script. This is a still of it.

# %%
view = fs.explore(fit)

# %% [markdown]
# ## Influence
#
# Leverage is the power to move the fit. A row has *influence* if it uses that power, by lying far from
# where the other rows would put it. That distance needs no refit: it is the residual over $1 - h_i$.

# %%
without = fit.update(data=cars.drop(48))
print(f"by refitting:   {cars.loc[48, 'dist'] - without.predict(cars)[48]:.4f}")
print(f"by e / (1 - h): {fit.residuals[48] / (1 - fit.hatvalues[48]):.4f}")

# %% [markdown]
# Cook's distance combines the two, and measures how far all the fitted values move when a row is left out.
# Beside it, `rstandard` is the residual in units of its own standard deviation.

# %%
rows = cars.join(fit.influence()[["hat", "rstandard", "cooks_distance"]])
rows.loc[[0, 22, 48]].round(3)

# %% [markdown]
# Row 0 has as much leverage as any, but lies near the line. Row 22 is far off it, but has little leverage.
# Row 48 has some of each, and is much the most influential.
#
# ## Anscombe's quartet
#
# In 1973 Anscombe made up four data sets with the same regression output.

# %%
anscombe = fs.datasets.load("anscombe")
quartet = {i: fs.lm(f"y{i} ~ x{i}", anscombe) for i in (1, 2, 3, 4)}

for i, each in quartet.items():
    intercept, slope = each.coef
    print(f"set {i}: y = {intercept:.2f} + {slope:.2f} x, sigma {each.sigma:.2f}, R² {each.r_squared:.2f}")

# %%
_, axes = plt.subplots(2, 2, figsize=(8, 5.5), sharex=True, sharey=True)
for each, ax in zip(quartet.values(), axes.flat, strict=True):
    each.plot(ax=ax, interval=None)

# %% [markdown]
# Only the first is a line with noise. The second is a curve, the third has an outlier, and in the fourth one
# point sets the slope. The largest of each diagnostic over the rows tells the last two from the first.

# %%
largest = {}
for i, each in quartet.items():
    measures = each.influence()[["hat", "rstandard", "cooks_distance"]]
    largest[f"set {i}"] = measures.abs().max()
pd.DataFrame(largest).round(2)

# %% [markdown]
# The outlier of the third set has a Cook's distance above 1. In the fourth, the lone point has a hat value of
# exactly 1: the line goes through it wherever it is. Its residual is zero, so no test of residuals can
# find it, and its Cook's distance is undefined and is missing from that maximum. For the curve in the second
# set, you have to look at a plot.
#
# Next, [the penguins](04_penguins.ipynb) puts these tools to work.
