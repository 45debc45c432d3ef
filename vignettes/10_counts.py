# %% [markdown]
# # Counts and proportions
#
# The Poisson and binomial distributions have no free variance: the mean decides it. Real counts usually vary
# more than that, because the units differ in ways that we did not measure. This is *overdispersion*. It does
# little harm to the estimates, but it makes their standard errors too small.
#
# The `quine` data give the days that each of 146 Australian pupils was absent from school in one year.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

import formulasmooth as fs

quine = fs.datasets.load("quine")
formula = "Days ~ Eth + Sex + Age + Lrn"
poisson = fs.glm(formula, quine, "poisson")
print(poisson.summary())

# %% [markdown]
# Every term looks certain. But the residual deviance is twelve times its degrees of freedom, where the two
# should be about equal, and the first note at the foot says so. The extra zeros of the second note are
# another sign of the same thing.
#
# ## Two remedies
#
# The *quasi-Poisson* family keeps the estimates, and takes the variance to be $\phi\mu$ for a dispersion
# $\phi$ that it estimates. The *negative binomial* gives each pupil a rate of their own, drawn from a gamma
# distribution, which makes the variance $\mu + \mu^2/\theta$.

# %%
quasi = poisson.update(family="quasipoisson")
negative = poisson.update(family="negative_binomial")
print(f"dispersion {quasi.dispersion:.1f}, theta {negative.theta:.2f}")
fits = {"Poisson": poisson, "quasi-Poisson": quasi, "negative binomial": negative}
errors = {name: fit.tidy()["std_error"] for name, fit in fits.items()}
pd.DataFrame({**errors, "Poisson, sandwich": poisson.tidy(cov="HC3")["std_error"]}).round(3)

# %% [markdown]
# The remedies agree with each other, and with sandwich errors, which assume no form for the variance. The
# Poisson errors were between three and four times too small.
#
# To see why, group the pupils who share all four factors, and plot each group's variance against its mean.

# %%
groups = quine.groupby(["Eth", "Sex", "Age", "Lrn"], observed=True)["Days"].agg(["mean", "var", "size"])
groups = groups[groups["size"] >= 3]
mu = np.geomspace(groups["mean"].min(), groups["mean"].max())
variances = [mu, quasi.dispersion * mu, mu + mu**2 / negative.theta]

_, ax = plt.subplots()
ax.scatter(groups["mean"], groups["var"], s=5 * groups["size"], color="grey")
for name, variance in zip(fits, variances, strict=True):
    ax.loglog(mu, variance, label=name)
ax.set(xlabel="mean days absent", ylabel="variance")
ax.set_xticks([5, 10, 20, 30], labels=[5, 10, 20, 30])
ax.minorticks_off()
ax.legend();

# %% [markdown]
# Only the negative binomial remedy is a full distribution. So it has an AIC, and can say how many pupils
# should miss almost no school, or two months of it.

# %%
edges = np.arange(0, 90, 5)
below = edges[:, None] - 1
theta, means = negative.theta, negative.fitted.to_numpy()
cumulative = {
    "Poisson": stats.poisson.cdf(below, poisson.fitted.to_numpy()),
    "negative binomial": stats.nbinom.cdf(below, theta, theta / (theta + means)),
}
_, ax = plt.subplots()
ax.hist(quine["Days"], edges, color="lightgrey", label="observed")
for (name, shares), colour in zip(cumulative.items(), ["C0", "C2"], strict=True):
    ax.plot(edges[:-1] + 2.5, np.diff(shares.sum(axis=1)), "o-", color=colour, label=name)
ax.set(xlabel="days absent", ylabel="pupils")
ax.legend()
print(f"AIC: Poisson {poisson.aic:.0f}, negative binomial {negative.aic:.0f}")

# %% [markdown]
# ## Which terms matter?
#
# A quasi family is tested by F. Two negative binomial fits are tested by their likelihood ratio, with theta
# estimated in each.

# %%
print(fs.drop1(quasi), end="\n\n")
print(fs.anova(negative.update(". ~ . - Age"), negative))

# %% [markdown]
# The evidence for `Sex` has gone, and that for `Lrn` is weak. With the log link, an exponentiated coefficient
# is a ratio of means: other things being equal, non-Aboriginal pupils missed a little over half as many days.

# %%
ratios = negative.tidy(exponentiate=True)[["estimate"]].join(negative.confint(exponentiate=True))
ratios.round(2)

# %% [markdown]
# ## Proportions
#
# The `cbpp` data count new cases of a lung disease in 15 herds of cattle, over four periods. The disease is
# contagious, so the animals of a herd are not independent trials.

# %%
cbpp = fs.datasets.load("cbpp")
binomial = fs.glm("cbind(incidence, size - incidence) ~ factor(period)", cbpp, "binomial")
wider = binomial.update(family="quasibinomial")
print(wider.summary())

# %% [markdown]
# The variance is about twice the binomial's, so the intervals widen by about a half. The fall after the first
# period is still clear.

# %%
periods = pd.DataFrame({"period": [1, 2, 3, 4]})
_, ax = plt.subplots()
ax.scatter(
    cbpp["period"] - 0.15, cbpp["incidence"] / cbpp["size"], s=3 * cbpp["size"], color="grey", alpha=0.5
)
for shift, fit in [(0.05, binomial), (0.2, wider)]:
    risk = fit.predict(periods, interval="confidence")
    reach = [risk["fit"] - risk["lower"], risk["upper"] - risk["fit"]]
    ax.errorbar(periods["period"] + shift, risk["fit"], reach, fmt="o", label=fit.family)
ax.set(xlabel="period", ylabel="share of the herd newly infected", xticks=periods["period"])
ax.legend();

# %% [markdown]
# A dispersion still treats the rows as independent, though each herd appears up to four times. To allow for
# that too, cluster the errors by herd.

# %%
binomial.tidy(cluster="herd").round(3)

# %% [markdown]
# Each later period still has clearly lower odds than the first. A [mixed model](12_mixed.ipynb) would go
# further, and estimate how much the herds differ.
