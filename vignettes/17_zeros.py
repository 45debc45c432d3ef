# %% [markdown]
# # Counts with many zeros
#
# Ecologists searched 23 streams four times each, and counted salamanders of seven kinds (Price and others,
# 2016). Some of the streams were affected by mountaintop coal mining. Do those hold fewer salamanders?
# Most searches found none.

# %%
import matplotlib.pyplot as plt

import formulasmooth as fs

salamanders = fs.datasets.load("salamanders")
salamanders.assign(zero=salamanders["count"] == 0).groupby("mined")[["count", "zero"]].mean().round(2)

# %% [markdown]
# ## A first fit
#
# Counts suggest the Poisson family. Searches of one stream are alike, so each site gets a random intercept.
# Read the notes at the foot of the summary.

# %%
poisson = fs.glmer("count ~ mined + spp + (1 | site)", salamanders, "poisson")
poisson.summary()

# %% [markdown]
# The counts vary too much, and too many are zero. Ordinary residuals of small counts lie in bands, and look
# odd even when the model is right. *Quantile residuals* do not: each is the response's place in its own
# fitted distribution, as a normal score, so they are standard normal if the model holds. The diagnostic plots
# of counts use them.

# %%
poisson.plot("diagnostics");

# %% [markdown]
# The large counts are far above the Q-Q plot's line, and the residuals spread out as the mean grows.
#
# ## Three accounts of the zeros
#
# - The **negative binomial** lets abundance vary from search to search, which gives more zeros and more large
#   counts.
# - `zero=` adds **extra zeros**, from searches that could have found nothing.
# - `hurdle=` gives all the zeros a logistic model of their own. The family describes only the other counts.

# %%
negative = poisson.update(family="negative_binomial")
fits = {
    "Poisson": poisson,
    "Poisson, extra zeros": poisson.update(zero="~ mined"),
    "Negative binomial": negative,
    "Negative binomial, extra zeros": negative.update(zero="~ mined"),
    "Negative binomial, hurdle": negative.update(hurdle="~ mined + spp"),
}
for name, fit in fits.items():
    print(f"{name:31} AIC {fit.aic:.1f}   sd of quantile residuals {fit.quantile_residuals.std():.2f}")

# %% [markdown]
# Extra zeros help the Poisson model, but the negative binomial alone helps more. Many zeros need not mean
# zero inflation. The last three models are close, and the one with extra zeros is slightly ahead.

# %%
inflated = fits["Negative binomial, extra zeros"]
inflated.summary()

# %% [markdown]
# Each part has a block. The errors of the zero part are large: unmined streams have so few extra zeros that
# their logit is hardly determined.
#
# ## Checking it
#
# The quantile residuals now follow their line, and show no trend.

# %%
inflated.plot("diagnostics");

# %% [markdown]
# A model should also be able to produce data like ours. `simulate` draws new sites and new counts. We compare
# the number of zeros and the variance in 500 such data sets with those observed, which the black lines mark.

# %%
_, axes = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
measures = {"Number of zeros": lambda counts: (counts == 0).sum(), "Variance": lambda counts: counts.var()}
for (title, measure), ax in zip(measures.items(), axes, strict=True):
    for name in "Poisson", "Negative binomial, extra zeros":
        ax.hist(measure(fits[name].simulate(500)), bins=25, alpha=0.6, label=name)
    ax.axvline(measure(salamanders["count"]), color="black")
    ax.set(xlabel=title)
axes[1].legend();

# %% [markdown]
# The Poisson model almost never gives so many zeros. The chosen one gives both numbers readily.
#
# ## The answer
#
# Mining is in both parts, so no one coefficient gives its effect. `fs.means` gives the overall mean, with the
# zeros included, for a typical site.

# %%
fs.means(inflated, "mined")

# %%
inflated.plot("means", x="spp", by="mined");

# %% [markdown]
# A search of a mined stream finds about a ninth as many salamanders. The streams were not assigned to mining
# at random, so this is an association.
