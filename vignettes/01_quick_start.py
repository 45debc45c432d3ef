# %% [markdown]
# # Quick start
#
# How much does a penguin weigh, given the length of its flipper? We fit a line, then curves that assume
# no shape, and ask which of them predicts best. Every fit is made the same way, from a formula and a
# frame, and answers the same questions.

# %%
import formulasmooth as fs

penguins = fs.datasets.load("penguins")
penguins.head()

# %% [markdown]
# ## A line
#
# Read the formula as "body mass, modelled by flipper length". Two birds were not measured, and the
# summary says that it left them out.

# %%
line = fs.lm("body_mass_g ~ flipper_length_mm", penguins)
print(line.summary())

# %% [markdown]
# Each millimetre of flipper goes with about 50 g of penguin, and a typical bird is some 400 g off the line.
# Down to the F-statistic, this is the summary that R prints. The last block adds how flexible the fit is,
# which rows pull on it most, and how well it predicts a row that it has not seen.
#
# ## Two curves
#
# `fs.loess` fits a small polynomial around each flipper length. Its summary has the same shape, with
# settings in place of coefficients.

# %%
curve = fs.loess("body_mass_g ~ flipper_length_mm", penguins)
print(curve.summary())

# %% [markdown]
# `fs.knn` averages the k birds with the most similar flippers. We give no k, so it takes the one that best
# predicts each bird from the others.

# %%
nearest = fs.knn("body_mass_g ~ flipper_length_mm", penguins)
print(nearest.summary())

# %%
fs.overlay(line, curve, nearest);

# %% [markdown]
# ## Which is best?
#
# The effective degrees of freedom, `edf`, put all three on one scale of flexibility: a line has 2.
# `loocv` is the mean squared error in predicting each bird from all the others.

# %%
print(fs.compare(line=line, loess=curve, knn=nearest)[["edf", "sigma", "loocv"]].round(1))

# %% [markdown]
# Both curves cut the line's error by about 8%, so the bend is worth having. But where does it come from?
# There are three species here. A factor in the formula gives each its own fit.

# %%
by_species = fs.lm("body_mass_g ~ flipper_length_mm * species", penguins)
by_species.plot();

# %%
fs.compare(loess=curve, by_species=by_species)[["edf", "sigma", "loocv"]].round(1)

# %% [markdown]
# Three straight lines beat the one curve. Much of the bend was the change from the two small species to the
# large Gentoos, whose line is steeper.
#
# ## Predict
#
# New data need only the columns on the right of the formula. A prediction interval is for one new bird.
# The `se` beside it is still the standard error of the *mean* mass of such birds. The interval adds the
# scatter of single birds about that mean, so it is much wider than two `se` on each side.

# %%
new = {"flipper_length_mm": [190, 220], "species": ["Adelie", "Gentoo"]}
by_species.predict(new, interval="prediction").round()

# %% [markdown]
# Next, [least squares](02_least_squares.ipynb) shows what `fs.lm` computes. For a whole analysis of these
# birds, go to [the penguins](04_penguins.ipynb).
