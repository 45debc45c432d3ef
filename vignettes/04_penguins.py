# %% [markdown]
# # A full analysis of the penguins
#
# Kristen Gorman and the Palmer Station LTER measured penguins of three species in Antarctica. What
# goes with a bird's mass, and how well could we tell it without a scale?

# %%
import matplotlib.pyplot as plt
import pandas as pd

import formulasmooth as fs

penguins = fs.datasets.load("penguins")
penguins.isna().sum().to_frame("missing")

# %% [markdown]
# Each fit drops the rows that it cannot use. But models can be compared only on the same rows, so we drop
# the 11 incomplete birds once, now.

# %%
birds = penguins.dropna()
pd.crosstab(birds["species"], birds["sex"])

# %% [markdown]
# ## A factor changes the story
#
# Do birds with deeper bills weigh more? Taken all together they weigh *less*. Within each species they
# weigh more.

# %%
pooled = fs.lm("body_mass_g ~ bill_depth_mm", birds)
within = pooled.update(". ~ . + species")

_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.8), sharey=True)
pooled.plot(ax=left)
within.plot(ax=right);

# %%
print(fs.coef_table(pooled, within, names=["pooled", "within species"], digits=1))

# %% [markdown]
# This is Simpson's paradox. Gentoos are heavy and have shallow bills, so a model without species reads a
# shallow bill as a sign of a Gentoo.
#
# A factor's first level, Adelie, is the baseline, and the other levels are differences from it. At the
# same bill depth a Gentoo is some 2,250 g heavier than an Adelie, and a Chinstrap is about the same.
#
# ## An interaction
#
# Males are heavier than females. Is the gap the same in every species? `species * sex` lets it differ.

# %%
groups = fs.lm("body_mass_g ~ species * sex", birds)
groups.plot();

# %%
fs.anova(groups.update(". ~ species + sex"), groups)

# %% [markdown]
# It is not: the gap is much smaller among Chinstraps, and the F test of the two extra coefficients says
# that chance is a poor explanation.
#
# ## The model
#
# Now add the body measurements.

# %%
fit = groups.update(". ~ . + flipper_length_mm + bill_length_mm + bill_depth_mm")
fit.summary()

# %% [markdown]
# Among birds of one species and sex, with the same bill, a millimetre of flipper goes with about 16 g. In the
# [quick start](01_quick_start.ipynb) it was 50 g, because there the flipper also stood in for species and
# sex.
#
# ## Which terms matter?
#
# The t tests above take one coefficient at a time. An analysis of variance takes a whole term. By default
# it adds the terms in order, so each is credited with whatever the earlier ones left.

# %%
fs.anova(fit)

# %% [markdown]
# Species comes first and takes most of the credit. `type=2` tests each term after all the others, apart
# from interactions that contain it, so the order does not matter.

# %%
fs.anova(fit, type=2)

# %% [markdown]
# The sum of squares for species falls from 145 million to 11, since the measurements carry much of the
# same information. Still, every term earns its place. Would the island, the year, or a flipper slope for
# each species add anything?

# %%
fs.anova(fit, fit.update(". ~ . + island + factor(year) + species:flipper_length_mm"))

# %% [markdown]
# There is no good evidence that they would, so we keep the smaller model.
#
# ## Diagnostics

# %%
fit.plot("diagnostics");

# %% [markdown]
# | Panel | Trouble would be | Here |
# |---|---|---|
# | Residuals against fitted | a bend | nearly flat |
# | Q-Q | points that leave the line | close to normal |
# | Scale-location | a trend in the spread | nearly flat |
# | Residuals against leverage | a point beyond Cook's contours | none is near them |
#
# The formal tests find nothing either.

# %%
fs.specification_tests(fit)

# %% [markdown]
# ## Robust errors
#
# A general test can miss a particular pattern. The males do vary more than the females:

# %%
fit.residuals.groupby(birds["sex"], observed=True).std().round().to_frame("sd of residuals")

# %% [markdown]
# Unequal variances do not bias the coefficients, but they can make the usual standard errors wrong.
# `cov="HC3"` lets each bird have its own variance.

# %%
errors = {"usual": fit.tidy()["std_error"], "HC3": fit.tidy(cov="HC3")["std_error"]}
pd.DataFrame({"estimate": fit.coef, **errors}).round(1)

# %% [markdown]
# The two differ little, and no conclusion changes. The interaction also survives a robust test.

# %%
fs.linear_hypothesis(fit, ["speciesChinstrap:sexmale = 0", "speciesGentoo:sexmale = 0"], cov="HC3")

# %% [markdown]
# ## Prediction
#
# Here are two birds that we have measured but not weighed. A confidence interval is for the *mean* mass of
# all such birds.

# %%
new = pd.DataFrame(
    {
        "species": ["Adelie", "Gentoo"],
        "sex": ["female", "male"],
        "flipper_length_mm": [188, 222],
        "bill_length_mm": [37, 50],
        "bill_depth_mm": [17.5, 15.7],
    },
    index=["small", "large"],
)
fit.predict(new, interval="confidence").round()

# %% [markdown]
# A prediction interval is for the one bird in your hands, and is far wider. Its `se` has not changed,
# because that is the standard error of the mean. The limits add the scatter of single birds, `fit.sigma`.

# %%
fit.predict(new, interval="prediction").round()

# %% [markdown]
# Can we trust that? Fit to the first two seasons, and try the intervals on the third.

# %%
early, late = birds[birds["year"] < 2009], birds[birds["year"] == 2009]
forecast = fit.update(data=early).predict(late, interval="prediction")

inside = late["body_mass_g"].between(forecast["lower"], forecast["upper"])
error = late["body_mass_g"] - forecast["fit"]
print(f"{inside.sum()} of {len(late)} birds ({inside.mean():.0%}) are inside their 95% intervals")
print(f"root mean squared error: {(error**2).mean() ** 0.5:.0f} g")

# %% [markdown]
# So species, sex and three measurements give a penguin's mass to within about 550 g, 19 times in 20.
#
# Straight lines were enough here. In [smoothers](05_smoothers.ipynb) they are not.
