# %% [markdown]
# # Outliers and quantiles
#
# Least squares estimates a mean, and one wild row can carry a mean anywhere. This lesson fits lines that
# resist such rows, and then lines that describe the whole spread of a response.
#
# ## A run of bad rows
#
# Belgium counted its phone calls each year. From 1964 to 1969 it recorded their total length in minutes
# instead, and 1963 and 1970 are a mixture.

# %%
import matplotlib.pyplot as plt
import pandas as pd

import formulasmooth as fs

phones = fs.datasets.load("phones").set_index("year", drop=False)
plain = fs.lm("calls ~ year", phones)
huber = fs.rlm("calls ~ year", phones)
mm = fs.rlm("calls ~ year", phones, method="MM")

_, ax = plt.subplots()
for name, fit in {"least squares": plain, "Huber": huber, "MM": mm}.items():
    fit.plot(ax=ax, label=name, interval=None, points=fit is plain)

# %% [markdown]
# Least squares fits neither group. Its diagnostics do not help, because they leave out one row at a time and
# the bad rows cover for one another. Measured in a robust scale, the same rows stand far out.

# %%
residuals = pd.DataFrame({"least squares": plain.rstandard, "MM": mm.rstandard})
residuals.loc[62:71].round(1).T

# %% [markdown]
# `rlm` is least squares with weights that fall as a residual grows. Huber's weights limit each row's pull,
# but six rows pulling together still bend the line. MM starts from a fit to the best half of the rows, and
# gives far rows no weight at all.

# %%
_, ax = plt.subplots()
ax.plot(huber.robustness, "o-", label="Huber")
ax.plot(mm.robustness, "^--", label="MM")
ax.set(xlabel="year", ylabel="Robustness weight")
ax.legend();
# %%
mm.summary()

# %% [markdown]
# A weight of zero is a question to ask of the data, and here it has an answer. The rejected rows may as well
# be the discovery.
#
# ## A spread that grows
#
# Engel recorded what 235 Belgian households earned, and what they spent on food. Here no row is wrong, but
# richer households differ more, and one line cannot say so. `rq` fits any quantile.

# %%
engel = fs.datasets.load("engel")
median = fs.rq("foodexp ~ income", engel)
median.plot("quantiles");
# %%
median.plot("coefficients");
# %% [markdown]
# Of each further franc, a frugal household at the 0.1 quantile spends 40 centimes on food, and one at the 0.9
# quantile spends 69. The least squares slope, dashed, is below even the median's, as the richest household
# spent little and draws it down.
#
# Two quantiles make a prediction interval that assumes no distribution. That of least squares has nearly one
# width everywhere, so it is too wide for the poor and too narrow for the rich.

# %%
normal = fs.lm("foodexp ~ income", engel).predict(interval="prediction", level=0.8)
low, high = (median.update(tau=tau).fitted for tau in (0.1, 0.9))
covered = pd.DataFrame(
    {
        "least squares": engel["foodexp"].between(normal["lower"], normal["upper"]),
        "quantiles": engel["foodexp"].between(low - 1e-6, high + 1e-6),  # each line passes through two rows
    }
)
third = pd.qcut(engel["income"], 3, labels=["poorest", "middle", "richest"])
covered.groupby(third, observed=True).mean().round(2)

# %% [markdown]
# These are the shares of households inside each interval. Both aim at 80% in every third. The quantiles come
# near it, while least squares covers all of the poorest and too few of the richest.
#
# ## Choosing a curve for a quantile
#
# `fs.cross_validate` scores a quantile fit by its own loss, which charges 0.9 for each franc of
# underestimate here, and 0.1 for each of overestimate.

# %%
upper = median.update(tau=0.9)
shapes = ["1", "log(income)", "income", "ns(income, 3)"]
losses = {shape: fs.cross_validate(upper.update(f". ~ {shape}")).attrs["overall"] for shape in shapes}
pd.Series(losses, name="check loss").round(1).to_frame()

# %% [markdown]
# The straight line is enough: a spline does no better.
