# %% [markdown]
# # Saying what a fit means
#
# A table of coefficients is seldom the answer to the question that was asked. Here we take a factorial
# experiment and a logistic model as far as sentences and figures for a report.
#
# ## A factorial experiment
#
# Two kinds of wool were woven at three tensions, on nine looms each, and the breaks in the yarn were counted.
# The larger counts vary more, so we model their logarithm.

# %%
import matplotlib.pyplot as plt

import formulasmooth as fs

looms = fs.datasets.load("warpbreaks")
looms["tension"] = looms["tension"].cat.reorder_categories(["L", "M", "H"])
fit = fs.lm("log(breaks) ~ wool * tension", looms)
fs.anova(fit)

# %% [markdown]
# Tension matters, and there is some evidence that its effect depends on the wool. An interaction plot shows
# how. Each point is a mean, on the bar of its 95% interval.

# %%
fit.plot("means", x="tension", by="wool");

# %% [markdown]
# Wool A improves between low and medium tension, and wool B only between medium and high. If we ask for the
# mean at each tension, the table says that it has averaged over the wools, and why that may mislead.

# %%
print(fs.means(fit, "tension"))

# %% [markdown]
# So we compare tensions within each wool. A difference of logarithms is the logarithm of a ratio, and
# `exponentiate=True` gives that ratio. Tukey's adjustment makes each wool's three intervals hold together.

# %%
ratios = fs.contrasts(fit, "tension", by="wool", exponentiate=True)
print(ratios)

# %% [markdown]
# The table is a frame, so a sentence can take its numbers from it.

# %%
for wool in "AB":
    row = ratios.loc[wool].loc["L / H"]
    print(
        f"Wool {wool} broke {row.estimate:.1f} times as often at low tension as at high "
        f"(95% limits {row.lower:.1f} to {row.upper:.1f}, Tukey p = {row.p_value:.3f})."
    )

# %% [markdown]
# ## A logistic model
#
# Of 81 children who had surgery on the spine, 17 had a forward curvature, kyphosis, afterwards. We model the
# risk by the child's age in months, the number of vertebrae involved, and the topmost of them, `Start`.

# %%
children = fs.datasets.load("kyphosis")
risk = fs.glm("Kyphosis ~ Age + I(Age^2) + Number + Start", children, family="binomial")
risk.tidy()

# %% [markdown]
# These are changes in log odds, and the two for age cannot be read apart. An average slope is a change in
# probability: the slope of each child's risk, averaged over the children.

# %%
slopes = fs.slopes(risk)
print(slopes)

# %%
row = -100 * slopes.loc["Start"]
print(
    f"Starting one vertebra lower went with a risk {row.estimate:.1f} percentage points lower, on average "
    f"(95% limits {row.upper:.1f} to {row.lower:.1f})."
)

# %% [markdown]
# An average can hide a curve. The slope in age is positive for infants and negative for the oldest children.

# %%
print(fs.slopes(risk, "Age", at={"Age": [36, 96, 156]}))

# %% [markdown]
# A figure says it best. The footnotes record where the other predictors are held.

# %%
_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.8), sharey=True)
risk.plot("means", x="Age", ax=left)
risk.plot("means", x="Start", ax=right);

# %% [markdown]
# The risk peaks at about eight years. These children were not assigned to their operations at random, so the
# slopes describe them, and do not say what a different operation would have done.
#
# ## The same question, of another model
#
# Each of these numbers is a weighted sum of predictions, so any regression has them. An additive model does
# not assume that the curve in age is a parabola, and gives much the same slope in `Start`. Its table is ready
# to paste into a report.

# %%
smooth = fs.gam("Kyphosis ~ s(Age) + Number + Start", children, family="binomial", method="reml")
print(fs.slopes(smooth, ["Number", "Start"]).to_markdown())

# %% [markdown]
# ## More than two classes
#
# With three species, a logistic fit has two coefficients for each term, and both are log odds against the
# first species. The same tools apply. `drop1` tests all of a term's coefficients together.

# %%
penguins = fs.datasets.load("penguins")
species = fs.classify("species ~ flipper_length_mm + sex", penguins, method="logistic")
print(fs.drop1(species))

# %% [markdown]
# The probabilities are easier to report. Chinstrap penguins have flippers of middling length, so their
# probability rises and then falls, although its log odds against the Adelie is a straight line.

# %%
species.plot("means", x="flipper_length_mm", at={"flipper_length_mm": range(180, 226)});

# %% [markdown]
# The probabilities sum to one, so the average slopes sum to zero.

# %%
print(fs.slopes(species, "flipper_length_mm"))
