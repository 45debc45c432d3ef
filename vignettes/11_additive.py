# %% [markdown]
# # Additive models
#
# An additive model is a sum of smooth terms, and the data choose how smooth each one is. We fit three: a
# season with a trend, a surface, and the chance of a complication after surgery.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import formulasmooth as fs

# %% [markdown]
# ## A season
#
# `nottem` holds twenty years of monthly temperatures at Nottingham. December is next to January, so the
# season needs a curve whose ends meet: the cyclic basis, `bs="cc"`. The cycle must be twelve months long,
# and we say so with `knots`. Otherwise it would run from 1 to 12, and force January to equal December.

# %%
nottem = fs.datasets.load("nottem")
season = fs.gam("temp ~ s(month, bs='cc') + s(year)", nottem, method="reml", knots={"month": [0.5, 12.5]})
season.smooth_tests().round(3)

# %%
season.plot();

# %% [markdown]
# The panels share a scale, so they show how small the trend is beside the season. The *effective degrees of
# freedom*, `edf`, measure how much each curve bends; 1 is a straight line.
#
# When does the air warm fastest? That is a question about the slope. A *simultaneous* band holds the whole
# slope at once, so we may search it for the months in which it excludes zero.

# %%
months = pd.DataFrame({"month": np.linspace(0.5, 12.5, 121), "year": 1930})
slope = season.predict(months, derivative="month", interval="simultaneous")

_, ax = plt.subplots()
ax.fill_between(months["month"], slope["lower"], slope["upper"], alpha=0.2)
ax.plot(months["month"], slope["fit"])
ax.axhline(0, color="grey", linestyle=":")
ax.set(xlabel="month", ylabel="Change in temperature (°F a month)");

# %% [markdown]
# ## A surface
#
# Near Fiji one plate of the Earth's crust dives under another, and earthquakes trace it. Latitude and
# longitude are in the same unit, so a thin plate spline, `s(long, lat)`, suits them: it is equally smooth
# in every direction. For variables in different units, use `te(x, z)`.

# %%
quakes = fs.datasets.load("quakes")
coarse = fs.gam("depth ~ s(long, lat)", quakes, method="reml")
coarse.basis_check().round(3)

# %% [markdown]
# `k` sets the size of a term's basis, and so limits its edf. Here the edf is near that limit, and `k_index`
# is well below 1, which means that neighbouring residuals are alike. Both say that the basis is too small.

# %%
fine = fs.gam("depth ~ s(long, lat, k=120)", quakes, method="reml")
fs.compare(coarse=coarse, fine=fine).round(1)

# %%
fine.plot();

# %% [markdown]
# The earthquakes are shallow along the trench in the east, and deepen westward. The map is blank where
# there are no earthquakes nearby, as the surface there would be a guess.
#
# ## A binary response
#
# `kyphosis` records whether each of 81 children had a deformed spine after surgery. With the binomial
# family, the terms add up to the log-odds. `Number` has only eight distinct values, so it needs a smaller
# `k`. `select=True` lets a penalty remove a term altogether, where otherwise it would stop at a straight
# line.

# %%
kyphosis = fs.datasets.load("kyphosis")
risk = fs.gam(
    "Kyphosis ~ s(Age) + s(Start) + s(Number, k=5)", kyphosis, "binomial", method="reml", select=True
)
risk.smooth_tests().round(2)

# %%
risk.plot(points=False);

# %% [markdown]
# The risk is highest in the middle of the range of ages, and falls when the operation starts lower on the
# spine.
#
# Can the terms be told apart? *Concurvity* is the share of each smooth that the others could imitate.
# Values near 1 would make the separate curves unreliable.

# %%
fs.concurvity(risk).round(2)

# %% [markdown]
# Predictions are probabilities. Their limits are found on the scale of log-odds, so they stay between 0 and
# 1.

# %%
children = pd.DataFrame({"Age": [12, 96, 96], "Start": [5, 5, 15], "Number": 4})
children.join(risk.predict(children, interval="confidence").round(2))
