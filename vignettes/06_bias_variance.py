# %% [markdown]
# # Bias, variance and effective degrees of freedom
#
# A fit can be wrong in two ways. It can miss the truth on average, which is *bias*, and it can change from
# one sample to the next, which is *variance*. The expected squared error on a new observation is
#
# $$\text{noise} + \text{bias}^2 + \text{variance}.$$
#
# Nothing can be done about the noise. This page is about trading the other two. It needs a known truth, so
# we start by making one up.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import formulasmooth as fs


def wave(d):
    return np.sin(2 * np.pi * d["x"])


def sample(n, truth=wave, sigma=0.4, seed=0):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"x": rng.uniform(0, 1, n)})
    return d.assign(y=truth(d) + rng.normal(0, sigma, n))


# %% [markdown]
# ## Two ways to be wrong
#
# Here is k-nearest neighbours on four samples of 100 rows. With k = 50 the fits agree with each other and
# miss the peaks: bias. With k = 2 they are right on average and all over the place: variance.

# %%
_, axes = plt.subplots(1, 3, figsize=(10, 3.4), sharey=True)
for k, ax in zip([50, 12, 2], axes, strict=True):
    fits = [fs.knn("y ~ x", sample(100, seed=seed), k=k) for seed in range(4)]
    fs.overlay(*fits, truth=wave, points=False, ax=ax).set_title(f"k = {k}")
    ax.get_legend().remove()

# %% [markdown]
# ## Training and test error
#
# For a linear smoother, $\hat y = Sy$, there is no need to simulate. If the true means are $f$, the bias is
# $Sf - f$, and the variance at a row is $\sigma^2$ times the sum of its squared weights. `fs.bias_variance`
# works these out exactly, here for a range of k.

# %%
fit = fs.knn("y ~ x", sample(100), k=10)
sweep = fs.bias_variance(fit, wave, sigma=0.4, k=[2, 3, 4, 6, 8, 10, 12, 16, 20, 25, 33, 50])
fs.overlay(sweep);

# %%
sweep.loc[[50, 25, 12, 4, 2]].round(3)

# %% [markdown]
# The axis is the effective degrees of freedom, the trace of $S$. For k-NN that is $n/k$, so a *small* k is
# the complex model. As complexity grows, bias falls and variance rises. The training error keeps falling, and
# goes below the noise variance of 0.16, which no honest prediction can do. The test error turns back up.
#
# The gap between the two is exactly $2\sigma^2 \, \text{edf} / n$. That is what makes edf the right measure
# of complexity: it says by how much a fit flatters itself.

# %%
np.allclose(sweep["test_error"] - sweep["train_error"], 2 * 0.4**2 * sweep["edf"] / 100)

# %% [markdown]
# ## The true model can lose
#
# Let the truth be $1 + 0.01 \sin(100x)$, seen at 25 points with noise of sd 0.1. One model has exactly the
# right form, with the frequency given. The other is a constant, which is wrong.


# %%
def ripple(d):
    return 1 + 0.01 * np.sin(100 * d["x"])


few = sample(25, ripple, sigma=0.1)
rivals = {"constant": fs.lm("y ~ 1", few), "true form": fs.lm("y ~ sin(100 * x)", few)}
fs.overlay(**rivals, truth=ripple);

# %% [markdown]
# The ripple is a tenth of the noise, so its estimated size is mostly luck: in this sample it comes out
# upside down. Here are the exact errors over all possible noise, averaged along the curve, in millionths.

# %%
grid = pd.DataFrame({"x": np.linspace(0, 1, 500)})


def errors(fit, truth, sigma):
    at_each = fs.bias_variance(fit, truth, sigma, at=grid)
    at_each["squared bias"] = at_each["bias"] ** 2
    return at_each[["squared bias", "variance", "mse"]].mean()


exact = pd.DataFrame({name: errors(each, ripple, 0.1) for name, each in rivals.items()})
(1e6 * exact).round()

# %% [markdown]
# The true form has no bias, and still loses by a wide margin. A second coefficient costs about
# $\sigma^2/n$ in variance, which is 400 millionths, and rather more at these particular x. It removes a
# squared bias of about $0.01^2/2$, or 50 millionths. The two break even near n = 200. Which model is best
# depends on how much data you have, and not only on what is true.
#
# ## Consistency
#
# A method is *consistent* if its error goes to zero as the data grow. With a fixed k it does not: the
# neighbours close in, so the bias goes, but a mean of 10 values always has variance $\sigma^2/10$. We need k
# to grow, to remove the variance, while k/n shrinks, to remove the bias.
#
# A bandwidth $h$ is the mirror image. Held fixed, it takes in ever more rows, so the variance goes and the
# bias stays. It has to shrink, but slowly enough that $nh$ still grows.

# %%
rules = {
    "k = 10": lambda d: fs.knn("y ~ x", d, k=10),
    "k = n^0.8 / 4": lambda d: fs.knn("y ~ x", d, k=round(len(d) ** 0.8 / 4)),
    "h = 0.1": lambda d: fs.locpoly("y ~ x", d, bandwidth=0.1),
    "h = n^-0.2 / 7": lambda d: fs.locpoly("y ~ x", d, bandwidth=len(d) ** -0.2 / 7),
}
sizes = pd.Index([100, 400, 1600, 6400, 25600], name="n")
mse = pd.DataFrame(
    {name: [errors(rule(sample(n)), wave, 0.4)["mse"] for n in sizes] for name, rule in rules.items()}, sizes
)
looks = {"style": ["--o", "-o", "--s", "-s"], "color": ["#0072B2", "#0072B2", "#D55E00", "#D55E00"]}
mse.plot(loglog=True, ylabel="squared bias + variance", **looks);

# %% [markdown]
# The fixed settings level off, k = 10 at $0.4^2/10 = 0.016$. The ones that move with n keep falling. In
# practice you need no such rule, since tuning by leave-one-out error moves the setting for you.
#
# ## A dial for the linear model
#
# A linear model seems to have no setting to turn, but there are three.
#
# ### Bases
#
# Give a variable more columns, and the fit can bend more. `ns(times, df)` makes the columns of a natural
# spline. We are back on real data, so leave-one-out error stands in for the test error.

# %%
mcycle = fs.datasets.load("mcycle")
table = fs.compare(*(fs.lm(f"accel ~ ns(times, {df})", mcycle) for df in range(3, 26)))
table["training"] = table["rss"] / table["nobs"]
table.plot(x="edf", y=["training", "loocv"], style=["--o", "-o"], ylabel="mean squared error");

# %%
table.nsmallest(1, "loocv")[["edf", "training", "loocv"]].round()

# %% [markdown]
# The curves are bumpy because the knots move whenever one is added, but the shapes are those of the
# simulation. The training error drifts down, and the leave-one-out error turns up after 10 edf.
#
# ### Subsets
#
# With many predictors, use fewer. `mtcars` has ten for only 32 cars. `fs.step` drops them one at a time for
# as long as AIC improves.

# %%
mtcars = fs.datasets.load("mtcars")
full = fs.lm("mpg ~ .", mtcars)
subset = fs.step(full)
subset.steps

# %% [markdown]
# ### Ridge
#
# Or keep them all, and shrink their coefficients towards zero. Ridge regression's penalty turns the edf
# smoothly from 11, which is least squares, down to 1, which is the mean.

# %%
ridge = fs.ridge("mpg ~ .", mtcars)
_, (left, right) = plt.subplots(1, 2, figsize=(10, 4))
ridge.plot("path", ax=left)
ridge.plot("tuning", ax=right);

# %%
fs.compare(full=full, subset=subset, ridge=ridge)[["edf", "r_squared", "loocv"]].round(2)

# %% [markdown]
# The full model fits best and predicts worst. Take the other two scores with some salt, the subset's most
# of all: its three predictors were picked with every car in view, and `loocv` does not know that. For an
# honest score, `fs.cross_validate` repeats the selection without each car.

# %%
print(f"subset, chosen afresh:  {fs.cross_validate(subset, folds=32).mean():.1f}")
print(f"ridge, tuned afresh:    {fs.cross_validate(ridge, folds=32).mean():.1f}")

# %% [markdown]
# The subset is now worse than the full model's 12.2. Choosing among models is a kind of fitting, and has a
# variance of its own. Ridge chooses just one number, and keeps nearly all of its advantage.
#
# With one predictor, more data cured both bias and variance.
# [The curse of dimensionality](07_dimensions.ipynb) shows what goes wrong with ten.
