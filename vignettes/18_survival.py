# %% [markdown]
# # Time to an event
#
# Monoclonal gammopathy is an abnormal protein in the blood. It can progress to a cancer of the plasma cells.
# Kyle and others (2002) followed 1,384 such patients, and we take the time until that happened or they died.
# Some had done neither when last seen, so their times are *censored*. Who is at risk, and of what?

# %%
import formulasmooth as fs

mgus = fs.datasets.load("mgus")
mgus = mgus.assign(years=mgus["time"] / 12)
mgus["event"].value_counts()

# %% [markdown]
# ## The curves
#
# A Kaplan-Meier curve gives the chance of no event by each time, and uses each patient for as long as they
# were followed. `Surv` takes the time, and whether it ended in an event.

# %%
curves = fs.survfit("Surv(years, event != 'censored') ~ sex", mgus)
curves.summary()

# %%
curves.plot();

# %% [markdown]
# Half of the women have had an event by 8.9 years, and half of the men by 6.8. The log-rank test finds that
# the curves differ. Few patients are at risk after 25 years, so the tails say little.
#
# The two events *compete*: a patient who has died cannot progress. With the factor itself as the status, we
# get the chance that each comes first.

# %%
fs.survfit("Surv(years, event) ~ sex", mgus).incidence(times=10).round(3)

# %% [markdown]
# Within ten years, about half die first, and under 8% progress.
#
# ## A Cox model
#
# The *hazard* is the rate of an event among those still at risk. Cox's model leaves its course over time
# free, and lets each predictor multiply it. We begin with death, so a progression counts as censored.
# `mspike` is the amount of the protein. Read the note at the foot of the summary.

# %%
first = fs.coxph("Surv(years, event == 'death') ~ sex + age + mspike", mgus)
first.summary()

# %% [markdown]
# `exp(coef)` is a hazard ratio: men die at 1.48 times the rate of women of the same age and spike.
#
# ## Are the hazards proportional?
#
# The model takes each ratio to be the same at all times, and the note says that age's is not. A smooth of the
# scaled Schoenfeld residuals shows how a coefficient changes.

# %%
first.plot("schoenfeld", terms="age", points=False);

# %% [markdown]
# Age at diagnosis matters little at first. After about seven years, each year of it adds 8 or 9% to the
# hazard. We only want to adjust for age, so we give each five-year band a baseline hazard of its own. The
# terms that remain pass the test.

# %%
death = first.update(". ~ . - age + strata(age %/% 5)")
death.proportional_hazards()

# %% [markdown]
# ## Is the effect a line?
#
# The spike had no clear slope, but a line can miss a curve. `s()` lets the data choose the shape.

# %%
curved = death.update(". ~ . - mspike + s(mspike)")
curved.smooth_tests()

# %%
curved.plot("terms", x="mspike");

# %% [markdown]
# The hazard is level from 0.5 to 2, and higher for the smallest spikes. The band for the largest is too wide
# to say. The p-value is only just under 0.05.
#
# ## Does it rest on a few rows?

# %%
rows = curved.augment().nlargest(3, "cooks_distance")
rows[["age", "sex", "mspike", "years", "event", "hatvalues", "cooks_distance"]].round(2)

# %%
curved.update(data=mgus.drop(rows.index[0])).smooth_tests()

# %% [markdown]
# The most influential patients are at the ends of the spike's range. The first had a spike of zero and lived
# for 26 years, which goes against the curve. Without her the evidence for it is stronger, so she did not
# cause it. We keep both her and the curve.
#
# ## The answer
#
# For progression, the smooth comes out as a line, with one effective degree of freedom.

# %%
curved.update("Surv(years, event == 'progression') ~ .").smooth_tests()

# %%
progression = death.update("Surv(years, event == 'progression') ~ .")
progression.proportional_hazards()

# %% [markdown]
# That model passes the test too. The table has hazard ratios with their limits, and `to_latex()` exports it.

# %%
fits = {"Death": curved, "Progression": progression}
names = {"sexM": "Male", "mspike": "Spike, per unit", "s(mspike)": "Spike, as a curve"}
fs.coef_table(*fits.values(), names=list(fits), rename=names, exponentiate=True, level=0.95, digits=2)

# %% [markdown]
# Men die at 1.5 times the rate of women, but there is no sign that they progress faster. Each unit of the
# spike multiplies the hazard of progression by 2.3. We chose these models after looking at the data, and the
# limits do not allow for that.
