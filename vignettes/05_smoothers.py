# %% [markdown]
# # From nearest neighbours to splines
#
# `mcycle` holds the acceleration of a head in the milliseconds after a simulated motorcycle crash. It is
# flat, dives, rebounds and settles, and no simple formula fits it. We start with the plainest way to let
# the data draw the curve, and mend its faults one at a time.

# %%
import matplotlib.pyplot as plt

import formulasmooth as fs

mcycle = fs.datasets.load("mcycle")
formula = "accel ~ times"

# %% [markdown]
# ## Nearest neighbours
#
# To predict at some time, average the k readings nearest to it. A small k chases the noise, and a large one
# flattens the dive. Either way the curve jumps whenever a neighbour comes or goes.

# %%
fs.overlay(*(fs.knn(formula, mcycle, k=k) for k in (3, 12, 50)));

# %% [markdown]
# ## Kernels
#
# To lose the jumps, let a reading's weight fade with its distance. That is a *kernel*, and its width is the
# *bandwidth*. The weighted mean is the Nadaraya-Watson estimate, `degree=0`.
#
# A mean has a fault of its own. At the edge of the data all the neighbours are on one side, so on a slope it
# is pulled towards them. A weighted *line*, `degree=1`, is not. To see it, we cut the data off in mid-dive.

# %%
dive = mcycle[mcycle["times"] < 20]
fs.overlay(
    mean=fs.locpoly(formula, dive, bandwidth=2, degree=0),
    line=fs.locpoly(formula, dive, bandwidth=2, degree=1),
);

# %% [markdown]
# ## Loess and splines
#
# A fixed bandwidth holds many rows where the data are dense and few where they are thin. **Loess** widens its
# kernel until it holds a fixed share of the rows, the *span*. It fits a parabola there, which follows peaks
# and troughs better than a line.
#
# A **smoothing spline** has no neighbourhoods at all. Of all curves $f$, it is the one that minimises
#
# $$\sum (y_i - f(x_i))^2 + \lambda \int f''(x)^2 \, dx,$$
#
# where the *penalty* $\lambda$ is the price of bending. The answer is a chain of cubics, joined at *knots*.
#
# ## All four, equally flexible
#
# A k, a bandwidth, a span and a penalty cannot be compared, so we need one measure of flexibility. For least
# squares it is the number of coefficients: 2 for a line, and 3 for a parabola. The *effective degrees of
# freedom*, or *edf*, extend that count to methods that have no coefficients.
#
# In each of our methods a fitted value is a weighted sum of the responses, $\hat y = Sy$. Take the weight
# that each row gives to its own response, and add these up. That sum, the trace of $S$, is the edf. A mean
# of $k$ neighbours gives each row a weight of $1/k$, so $n$ rows have about $n/k$ edf: 1 for a flat line,
# and $n$ for a curve through every point. [The hat matrix](03_hat_matrix.ipynb) says more.
#
# Ask for `edf=12`, the flexibility of 12 coefficients, and each method finds its own setting. A k and a span
# move in steps, so they come as near as they can.

# %%
methods = [fs.knn, fs.locpoly, fs.loess, fs.smooth_spline]
alike = {method.__name__: method(formula, mcycle, edf=12) for method in methods}
fs.overlay(**alike);

# %%
fs.compare(**alike)[["edf", "sigma", "loocv"]].round(1)

# %% [markdown]
# The curves are much alike, and their leave-one-out errors are within about 10% of each other. The reason
# shows in the rows of $S$, the *equivalent kernels*: all four take a local average, even the spline, whose
# definition mentions none. Those of k-NN and loess are narrower at 20 ms, where the readings are dense.

# %%
_, axes = plt.subplots(2, 2, figsize=(9, 5.5), sharex=True, sharey=True)
for (name, fit), ax in zip(alike.items(), axes.flat, strict=True):
    fit.plot("weights", at=[20, 40], ax=ax).set_title(name)

# %% [markdown]
# ## Tuning
#
# How much to smooth matters more than how. The error on the fitted rows is no guide, since a rougher curve
# lowers it. Leave-one-out error predicts each row without its help, and GCV approximates that by giving
# every row the mean hat value.

# %%
spline = fs.smooth_spline(formula, mcycle, penalty="loocv")
spline.plot("tuning");

# %%
fs.compare(
    knn=fs.knn(formula, mcycle, k="loocv"),
    locpoly=fs.locpoly(formula, mcycle, bandwidth="loocv"),
    loess=fs.loess(formula, mcycle, span="loocv"),
    smooth_spline=spline,
    loess_by_default=fs.loess(formula, mcycle),
)[["edf", "sigma", "loocv"]].round(1)

# %% [markdown]
# Tuned, the four methods are close. Loess at its default span of 0.75, which is R's, is far too stiff for
# these data, and is much worse than any of them.
#
# ## Bands
#
# The usual band assumes the same noise everywhere. Here that is plainly false: the first readings hardly
# vary, and those of the rebound vary a lot. `robust=True` takes the noise from the residuals nearby.

# %%
_, axes = plt.subplots(2, 2, figsize=(9, 6), sharex=True, sharey=True)
spline.plot(ax=axes[0, 0]).set_title("confidence")
spline.plot(ax=axes[0, 1], robust=True).set_title("confidence, robust")
spline.plot(ax=axes[1, 0], interval="simultaneous", robust=True).set_title("simultaneous, robust")
spline.plot(ax=axes[1, 1], interval="prediction", robust=True).set_title("prediction, robust");

# %% [markdown]
# | Band | Meant to hold, 95% of the time |
# |---|---|
# | confidence | the curve at any one time that you name beforehand |
# | simultaneous | the whole curve at once, as you need if you scan it for features |
# | prediction | one new reading |
#
# "The curve" is the one that this smoother gives on average. The bands do not allow for its bias, which is
# greatest at sharp bends.
#
# ## Densities
#
# A kernel can also smooth the rows themselves, with no response. Put a small bump on each value and add them
# up, and you have an estimate of the density. These are the lengths of eruptions of Old Faithful.

# %%
faithful = fs.datasets.load("faithful")
densities = [fs.density("~ eruptions", faithful, bandwidth=rule) for rule in (0.03, "sj", "nrd0")]
fs.overlay(*densities, labels=[f"bandwidth {each.bandwidth:.2f}" for each in densities]);

# %% [markdown]
# The trade is the same. At 0.03 most of the peaks are noise. The default rule of thumb, `"nrd0"`, is made for
# one hump, and at 0.33 it blurs these two. Sheather and Jones's rule, `"sj"`, estimates how sharply the
# density bends and chooses 0.14.
#
# With the wait until the next eruption as a second variable, the two kinds of eruption stand well apart.

# %%
fs.density("~ eruptions + waiting", faithful, bandwidth="sj").plot();

# %% [markdown]
# Every choice on this page was between too rough and too stiff. [Bias and variance](06_bias_variance.ipynb)
# measures both.
