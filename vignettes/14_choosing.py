# %% [markdown]
# # Choosing a model
#
# What was a baseball player paid in 1987, given 19 facts about his play? Many of them say nearly the same
# thing, so least squares on all of them is noisy. Best subsets, ridge and the lasso each spend fewer degrees
# of freedom. We put the three on one axis, and let held-out rows judge them.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import formulasmooth as fs

hitters = fs.datasets.load("hitters").dropna()
full = fs.lm("Salary ~ .", hitters)
inflation = fs.vif(full)
inflation.nlargest(4, "gvif")[["gvif"]].round()

# %% [markdown]
# These are the four largest *variance inflation factors*. Each says how many times larger a coefficient's
# variance is than it would be if its column were unrelated to the others. The `g` of `gvif` is for
# "generalised", as it also serves a term of several columns. Career hits, `CHits`, follows so closely from
# the other career totals that its variance is 500 times as large, and its standard error 22 times.
#
# ## Best subsets
#
# There are half a million subsets of 19 terms. Branch and bound finds the best of each size without fitting
# most of them.

# %%
best = fs.subsets(full)
for size in range(1, 8):
    print(size, best.loc[size, "terms"])

# %% [markdown]
# The models are not nested: career runs batted in, `CRBI`, is the best single term, and is absent from the
# best seven. Each term lowers the residual sum of squares, so to choose a size we need a criterion that
# charges for terms. Mallows's Cp and BIC should be low, and adjusted R-squared high.

# %%
best.plot();
# %% [markdown]
# BIC keeps 6 terms, Cp 10 and adjusted R-squared 11. `best.model("bic")` gives a fit.
#
# ## Shrinking
#
# Ridge shrinks every coefficient. The lasso shrinks some all the way to zero, and so also selects.

# %%
ridge, lasso = fs.ridge("Salary ~ .", hitters), fs.lasso("Salary ~ .", hitters)

_, (upper, lower) = plt.subplots(2, 1, figsize=(8, 7.5), layout="constrained")
ridge.plot("path", ax=upper)
lasso.plot("path", ax=lower);
# %%
lasso.plot("tuning");
# %% [markdown]
# The lasso chose its penalty by ten-fold cross-validation. The minimum is shallow beside its standard error,
# so `"cv1se"` takes the simplest fit within one standard error of it.

# %%
simple = lasso.update(penalty="cv1se")
kept = simple.coef[simple.coef != 0]
kept.round(2)

# %% [markdown]
# There are no p-values: the same data chose these columns and shrank them.
#
# ## One axis
#
# A size, a ridge penalty and a lasso penalty are in different units, but each fit has effective degrees of
# freedom. `fs.cross_validate` gives every fit the same folds, and repeats the search for a subset in each.


# %%
def errors(fits):
    """The cross-validated mean squared error of each fit, by its edf."""
    mse = [fs.cross_validate(fit).attrs["overall"] for fit in fits]
    edf = [fit.edf for fit in fits]
    return pd.Series(mse, index=edf)


sizes = [1, 2, 4, 6, 8, 10, 13, 19]
curves = {
    "best subset": errors([best.model(size) for size in sizes]),
    "ridge": errors([ridge.update(edf=size + 0.9) for size in sizes]),
    "lasso": errors([lasso.update(penalty=value) for value in np.geomspace(170, 0.1, 10)]),
}
unfair = errors([fs.lm(best.model(size).formula, hitters) for size in sizes])

_, ax = plt.subplots()
for (name, curve), marker in zip(curves.items(), "o^s", strict=True):
    ax.plot(curve, marker=marker, label=name)
ax.plot(unfair, "--", color="grey", label="subset chosen on all rows")
ax.set(xlabel="Effective degrees of freedom", ylabel="Cross-validated mean squared error")
ax.legend();
# %% [markdown]
# The dashed line is a common mistake. It picks each subset on all the rows, and cross-validates only its
# coefficients, so the held-out rows have helped to choose. It promises an error that no method reaches.
#
# ## The verdict
#
# The least point of a curve flatters it too, as the same folds picked that point. So we score each whole
# procedure, with its tuning repeated in every fold.

# %%
fits = {"all terms": full, "BIC": best.model("bic"), "Cp": best.model("cp"), "ridge": ridge, "lasso": lasso}
baseline = fs.cross_validate(full) / 1000  # the mean squared error in each of ten folds, in thousands
print("procedure   edf    mse   gap  its se")
for name, fit in fits.items():
    mse = fs.cross_validate(fit) / 1000
    gap = mse - baseline
    print(f"{name:9} {fit.edf:5.1f} {mse.mean():6.1f} {gap.mean():5.1f} {gap.sem():7.1f}")

# %% [markdown]
# `gap` is a procedure's error less that of all the terms, fold by fold. No gap exceeds its standard error.
#
# No procedure clearly beats least squares on all the terms: with 263 rows, 20 coefficients are not many. What
# selection buys here is a shorter story at about the same error. It buys accuracy when the columns are
# nearly as many as the rows, so we keep 40 players to learn from, and test on the rest.

# %%
few = hitters.sample(40, random_state=0)
small = full.update(data=few)
rest = hitters.drop(few.index)
table = fs.compare(
    all_terms=small,
    bic=fs.subsets(small).model("bic"),
    ridge=ridge.update(data=few),
    lasso=lasso.update(data=few),
    test=rest,
)
table[["edf", "test_error"]].round({"edf": 1, "test_error": -2})

# %% [markdown]
# Now shrinking pays. The subset does not: with so few rows, the search itself follows the noise.
#
# The course ends with [clusters](16_clusters.ipynb), where there is no response to judge a model by.
