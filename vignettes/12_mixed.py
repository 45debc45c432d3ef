# %% [markdown]
# # Mixed models and panels
#
# When rows come in groups, you can ignore the groups, fit each on its own, or do something in between.
# All three are linear smoothers, so one number tells them apart: the effective degrees of freedom (edf).

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import formulasmooth as fs

chicks = fs.datasets.load("chickweight")
chicks = chicks[chicks["Time"] <= 12]
weighings = chicks["Chick"].value_counts()  # R: table(chicks$Chick)
print(f"{len(weighings)} chicks, of which {sum(weighings == 7)} were weighed all seven times")

# %% [markdown]
# ## Three amounts of pooling
#
# Fifty chicks were weighed every other day. We take the first twelve days, when the logarithm of weight
# grows along a line. One chick died after two weighings.
#
# *Complete pooling* gives all the chicks one line. *No pooling* gives each its own. *Partial pooling*
# draws each chick's intercept and slope from a common distribution, whose spread the data decide.

# %%
fits = {
    "complete": fs.lm("log(weight) ~ Time", chicks),
    "partial": fs.lmer("log(weight) ~ Time + (Time | Chick)", chicks),
    "none": fs.lm("log(weight) ~ Time * factor(Chick)", chicks),
}
for name, fit in fits.items():
    print(f"{name:8}  edf {fit.edf:5.1f}  residual sd {fit.sigma:.3f}")

# %% [markdown]
# One line costs 2 degrees of freedom, and fifty cost 100. The mixed model has a line for each chick too,
# but spends fewer, because each line is pulled towards the population's. The pull is strongest where a
# chick has the least data of its own.

# %%
figure, axes = plt.subplots(1, 3, figsize=(10, 3.2), sharey=True, layout="constrained")
for ax, chick in zip(axes, [18, 16, 35], strict=True):
    days = pd.DataFrame({"Time": [0, 12], "Chick": chick})
    for (name, fit), style in zip(fits.items(), [":", "-", "--"], strict=True):
        ax.plot(days["Time"], fit.predict(days), style, label=name)
    own = chicks[chicks["Chick"] == chick]
    ax.plot(own["Time"], np.log(own["weight"]), "o", color="black", markersize=4)
    ax.set(title=f"Chick {chick}", xlabel="Time")
axes[0].set_ylabel("log(weight)")
axes[0].legend(title="Pooling");

# %% [markdown]
# Chick 18 lost weight between its only two weighings. Its own line goes on down, and the mixed model does
# not believe that. The other two have seven weighings each, and keep nearly their own lines.
#
# ## Reading the fit
#
# The summary is that of R's lmerTest, followed by the hat values.

# %%
mixed = fits["partial"]
mixed.summary()

# %% [markdown]
# The tests have under 50 degrees of freedom, although there are 345 rows: what we know of the population's
# line comes from 50 chicks. Here are their lines, and their effects with limits.

# %%
mixed.plot("groups");

# %%
mixed.plot("random_effects");

# %% [markdown]
# The chicks had four diets. Diet belongs to the chick, so a test that counts every weighing as independent
# is far too sure of itself.

# %%
by_diet = ". ~ . + Time:factor(Diet)"
fs.drop1(fits["complete"].update(by_diet))

# %%
fs.drop1(mixed.update(by_diet))

# %% [markdown]
# Diet changes the rate of growth by either test. But F falls from 56 to 12 once the chicks, and not the
# weighings, count as the evidence.
#
# ## A known chick, or a new one
#
# A prediction for a chick that the model has seen is much sharper than one for a new chick.
# Cross-validation shows the same difference, by holding out either rows or whole chicks.

# %%
new = pd.DataFrame({"Time": 12, "Chick": [35, 99]}, index=["chick 35", "a new chick"])
log_weight = mixed.predict(new, new_levels=True, interval="prediction")
grams = np.exp(log_weight[["fit", "lower", "upper"]])
grams.round()

# %%
for held_out, groups in {"rows": None, "chicks": "Chick"}.items():
    error = fs.cross_validate(mixed, groups=groups).attrs["overall"]
    print(f"holding out {held_out}: mean squared error {error:.4f}")

# %% [markdown]
# ## A panel with fixed effects
#
# Partial pooling assumes that a group's effect is unrelated to the predictors. In a panel that is often
# the very thing in doubt. Do beer taxes save lives? Here are road deaths per 10,000 people in 48 US states
# over seven years. The factors after the bar are *absorbed*: each level has its own intercept, with no
# pooling, and none is printed.

# %%
states = fs.datasets.load("fatalities")
states["rate"] = 10_000 * states["fatal"] / states["pop"]
panel = {
    "pooled": fs.lm("rate ~ beertax", states),
    "random states": fs.lmer("rate ~ beertax + (1 | state)", states),
    "fixed states": fs.lm("rate ~ beertax | state", states),
    "fixed states and years": fs.lm("rate ~ beertax | state + year", states),
}
for name, fit in panel.items():
    print(f"{name:22}  slope {fit.coef['beertax']:5.2f}  edf {fit.edf:4.1f}")

# %% [markdown]
# Pooled, higher taxes go with *more* deaths, because the states that tax beer most differ in other ways.
# Within a state, a rise in the tax goes with fewer. The mixed model blends the two comparisons, so its
# slope lies between them, even though its edf is nearly that of the fixed effects.
#
# A state's errors are correlated from year to year, so cluster them.

# %%
panel["fixed states and years"].tidy(cluster="state", level=0.95)

# %% [markdown]
# So do beer taxes save lives? A dollar more on a case goes with 0.64 fewer deaths per 10,000, where the mean
# rate is 2. That would be a large effect, but the limits run from 1.36 fewer to 0.08 more, and p = 0.08.
# These data suggest a benefit without establishing it, and they do not show that there is none. A state that
# raises its tax may also change other laws, which the fixed effects do not allow for.
