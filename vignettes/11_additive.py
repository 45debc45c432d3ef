# %% [markdown]
# # A season, a surface and a risk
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
season.smooth_tests()

# %% [markdown]
# Each row tests that a curve is flat. The season is beyond doubt, and the evidence for a trend is weak. The
# *effective degrees of freedom*, `edf`, measure how much a curve bends; 1 is a straight line. `ref_df` is
# the number of degrees of freedom that the test uses.

# %%
season.plot();

# %% [markdown]
# The panels share a scale, so they show how small the trend is beside the season.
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

# %%
fastest = slope["fit"].idxmax()  # the row of the greatest slope, as R's which.max gives it
warming = months.loc[slope["lower"] > 0, "month"]
print(f"fastest at month {months.loc[fastest, 'month']:.1f}: {slope.loc[fastest, 'fit']:.1f} °F a month")
print(f"clearly warming from month {warming.min():.1f} to {warming.max():.1f}")

# %% [markdown]
# A whole number is the middle of a month. So the air warms fastest in May, by about 6 °F a month, though the
# band would allow April or June. It is clearly warming from late February to the middle of July. It cools
# fastest in October.
#
# ## A surface
#
# `quakes` has the places and depths, in km, of 1,000 earthquakes near Fiji. They trace the plates of the
# Earth's crust where one dives under another. Latitude and longitude are in the same unit, so a thin plate
# spline, `s(long, lat)`, suits them: it is equally smooth in every direction. For variables in different
# units, use `te(x, z)`.

# %%
quakes = fs.datasets.load("quakes")
coarse = fs.gam("depth ~ s(long, lat)", quakes, method="reml")
coarse.basis_check()[["max_edf", "edf", "k_index"]].round(2)

# %% [markdown]
# `k` sets the size of a term's basis, and so limits its edf to `max_edf`. Here the edf is near that limit,
# and `k_index` is well below 1, which means that neighbouring residuals are alike. Both say that the basis
# is too small.

# %%
fine = fs.gam("depth ~ s(long, lat, k=120)", quakes, method="reml")
fine.basis_check()[["max_edf", "edf", "k_index"]].round(2)

# %%
fs.compare(coarse=coarse, fine=fine)[["edf", "sigma", "loocv", "aic"]].round(1)

# %% [markdown]
# With a larger basis, `k_index` is near 1. The residual standard deviation, `sigma`, falls by 12 km, and the
# leave-one-out error, `loocv`, and the AIC fall too.

# %%
fine.plot();

# %% [markdown]
# The map shows the smooth term, which is centred: 0 is the mean depth, 311 km, and yellow is deeper. There
# are two bands of earthquakes. The long one in the east, along the Tonga trench, is shallow on its eastern
# side and deepens westward. The shorter one in the west, by Vanuatu, slopes the other way. Away from the
# dots the surface is a guess, and far from them the map is blank.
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
risk.smooth_tests()

# %%
risk.plot(points=False);

# %% [markdown]
# The risk is highest in the middle of the range of ages, and falls when the operation starts lower on the
# spine. `Number` keeps about one degree of freedom, but the evidence for it is weak.
#
# Can the terms be told apart? *Concurvity* is the share of each smooth that the others could imitate.
# Values near 1 would make the separate curves unreliable. `worst` is for the curve in a term's basis that is
# easiest to imitate, `observed` for the fitted curve, and `estimate` for the basis as a whole. The row `para`
# is the intercept.

# %%
fs.concurvity(risk).round(2)

# %% [markdown]
# None reaches a half, so each curve can be read on its own.
#
# Predictions are probabilities. Their limits are found on the scale of log-odds, so they stay between 0 and
# 1.

# %%
children = pd.DataFrame({"Age": [12, 96, 96], "Start": [5, 5, 15], "Number": 4})
children.join(risk.predict(children, interval="confidence").round(2))

# %% [markdown]
# `Age` is in months. At eight years, the risk is about 70% if the operation starts at the fifth vertebra, and
# 10% at the fifteenth. With 81 children, the limits are wide.
