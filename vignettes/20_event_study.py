# %% [markdown]
# # An event study
#
# A shall-carry law obliges a state to issue permits for concealed handguns. Did such laws change violent
# crime? Ayres and Donohue (2003) followed the 50 US states and the District of Columbia from 1977 to 1999.
# We find each state's first year under a law.

# %%
import formulasmooth as fs

guns = fs.datasets.load("guns")
under_law = guns["year"].where(guns["law"] == "yes")  # missing in the years without a law
guns["start"] = under_law.groupby(guns["state"], observed=True).transform("min")  # R: ave(..., FUN = min)
states = guns.drop_duplicates("state")
states["start"].value_counts(dropna=False).sort_index()

# %% [markdown]
# Twenty-two had none by 1999, and are our controls. Four had one from the first year, so they have no
# "before", and we leave them out.
#
# ## Difference in differences
#
# An effect for each state removes lasting differences, and one for each year removes the national trend.
# What remains compares the change in states that passed a law with the change in the others.

# %%
guns = guns[guns["start"] != 1977]
overall = fs.lm("log(violent) ~ law | state + year", guns)
overall.tidy().round(3)

# %% [markdown]
# That error takes a state's 23 years to be independent, but a state with high crime in one year has it in the
# next too. The law is set by state, so we cluster by state.

# %%
overall.tidy(cluster="state").round(3)

# %% [markdown]
# The error more than doubles. Crime is 1.4% lower under a law, give or take 8%.
#
# ## One cohort, year by year
#
# The comparison assumes *parallel trends*: without the law, both groups would have changed alike. That cannot
# be seen after the law, but it can be before. Take the five states that began in 1996, with the controls.
# `i()` gives the gap between the groups in each year, less the gap in a reference year.

# %%
cohort = guns[guns["start"].isna() | (guns["start"] == 1996)]
cohort = cohort.assign(treated=cohort["start"] == 1996)
by_year = fs.lm("log(violent) ~ i(year, treated, ref=1995) | state + year", cohort)
by_year.plot("coefficients", cluster="state");

# %% [markdown]
# The hollow point is the reference, which is zero by definition. Little happens after it. But from 1990 to
# 1994, before any law, the gap rose by about 0.18. This is a *pre-trend*. A single coefficient would credit
# part of that rise to the law.

# %%
single = fs.lm("log(violent) ~ law | state + year", cohort)
single.tidy(cluster="state").round(3)

# %% [markdown]
# It is 0.093, although no year under the law is clearly above 1995. With only five treated states, clustered
# errors tend to be too small. `cov="CR2"` corrects them, and gives each test its own degrees of freedom.

# %%
single.tidy(cluster="state", cov="CR2").round(3)

# %% [markdown]
# The error grows a little, and the 27 states give only 6 degrees of freedom. The figure's limits are rough.
#
# ## All cohorts, by years since the law
#
# The laws began in different years, so we count time from each state's start. We pool the lags beyond six
# years either way, where the states are fewer. The controls have no lag. If it stayed missing their rows
# would be dropped, with a warning, so they get a code of their own, which is a second reference.

# %%
guns = guns.assign(lag=(guns["year"] - guns["start"]).clip(-6, 6).fillna(-1000))
by_lag = fs.lm("log(violent) ~ i(lag, ref=c(-1, -1000)) | state + year", guns)
by_lag.plot("coefficients", cluster="state");

# %% [markdown]
# Every interval holds zero, before the law and after it. We can test the five earlier coefficients together.

# %%
fs.linear_hypothesis(by_lag, [f"lag::{lag} = 0" for lag in range(-6, -1)], cluster="state")

# %% [markdown]
# The test finds no pre-trend. That does not show that there is none: the limits at the left allow a gap of
# 10%, and we have just seen one cohort drift.
#
# ## A caveat on staggered adoption
#
# When states start at different times, those that started early serve as controls for those that start
# later. That misleads if the effect changes with time or differs between cohorts. To see it, we make up a
# response with no noise: an effect that grows by 0.02 in each year under the law.

# %%
guns = guns.assign(effect=(0.02 * (guns["year"] - guns["start"] + 1)).clip(lower=0).fillna(0))
estimate = fs.lm("effect ~ law | state + year", guns).coef["lawyes"]
print(f"true mean {guns.loc[guns['law'] == 'yes', 'effect'].mean():.3f}, estimate {estimate:.3f}")

# %% [markdown]
# The single coefficient misses about 30% of the effect, although the trends are exactly parallel. A
# coefficient for every lag mends that only if all cohorts share one path. Otherwise each coefficient mixes in
# the effects at other lags, and can even show a false pre-trend. The safe course is the one that we took for
# 1996: compare each cohort with the never-treated alone, and then average the cohorts.
#
# So did the laws change violent crime? These data show no clear change. They cannot rule out one of several
# percent in either direction, and the trends may not have been parallel.
