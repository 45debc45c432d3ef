# %% [markdown]
# # A trial with dropouts
#
# Beat the Blues is a computer program that gives cognitive behavioural therapy. Proudfoot and others (2003)
# randomised patients with depression to it or to their usual care. We have 100 of them. The outcome is the
# Beck Depression Inventory, `bdi`, on which a lower score is better. It was measured at baseline and at four
# visits.

# %%
import formulasmooth as fs

blues = fs.datasets.load("blues").astype({"month": "category"})
blues.pivot_table("bdi", index="arm", columns="month", aggfunc="count", observed=True)

# %% [markdown]
# About half of each arm had left by the eighth month. The simplest analysis compares those who stayed.

# %%
stayed = fs.lm("bdi ~ baseline + arm", blues[blues["month"] == 8])
fs.contrasts(stayed, "arm", method="control")

# %% [markdown]
# The therapy seems to take four points off the score. But who stayed? Here are the mean scores at the first
# visit, by whether the patient went on to complete the trial.

# %%
completed = blues.groupby("patient")["bdi"].transform("count") == 4
first = blues.assign(completed=completed)[blues["month"] == 2]
first.pivot_table("bdi", index="arm", columns="completed", observed=True).round(1)

# %% [markdown]
# In the therapy arm, those who left were doing worse by eight points. In the control arm they were not. So a
# comparison of those who stayed flatters the therapy.
#
# ## The mixed model for repeated measures
#
# The MMRM uses every score that was recorded. Each visit has its own effects of the baseline and the arm,
# and its own variance, and every two visits have their own correlation. Through those correlations, a
# patient's early scores say what their later ones would probably have been. A missing visit needs no row.

# %%
formula = "bdi ~ (baseline + arm) * month"
mmrm = fs.gls(formula, blues, correlation="unstructured(month | patient)", dispersion="~ month")
mmrm.summary()

# %% [markdown]
# A patient's scores have correlations of 0.62 to 0.76. The result of the trial is the difference between the
# arms at each visit. Kenward and Roger's method allows for the error in the estimated covariance.

# %%
fs.contrasts(mmrm, "arm", by="month", method="control", cov="KR")

# %%
mmrm.plot("means", x="month", by="arm", cov="KR");

# %% [markdown]
# The therapy is four points better at two months. By eight months the difference is 1.5, and not the 4.0 of
# those who stayed. Its limits include both no effect and a benefit of over five points.
#
# ## Would a simpler correlation do?
#
# A trial's protocol usually fixes the unstructured model, as it assumes least. With more visits or fewer
# patients, it has too many parameters. An autoregression has one: the correlation falls by the same factor
# from each visit to the next. If it is right, the normalised residuals have no correlation left.

# %%
serial = fs.gls(formula, blues, correlation="ar1(month | patient)")
serial.plot("autocorrelation");

# %% [markdown]
# The Pearson residuals' correlation hardly falls with the lag, and the normalised ones keep a little at the
# second. That points to one correlation for all visits. A likelihood ratio test finds nothing against that
# model, and does reject the autoregression.

# %%
exchangeable = serial.update(correlation="exchangeable(patient)")
fs.anova(exchangeable, mmrm)

# %%
fs.anova(serial, mmrm)

# %% [markdown]
# ## A yes or no outcome
#
# A score under 14 counts as minimal depression. Generalised estimating equations give the odds ratio for
# that, over all visits, with errors that allow for each patient's several rows.

# %%
well = fs.gee("I(bdi < 14) ~ baseline + arm + month", blues, "binomial", correlation="exchangeable(patient)")
well.tidy(level=0.95, exponentiate=True).loc[["armtherapy"]]

# %% [markdown]
# The odds are 2.4 times as high with the therapy; `std_error` is that of the ratio's logarithm. Read that
# with care: a GEE takes those who stayed to stand for those who left, and we saw that in the therapy arm they
# do not.
#
# The MMRM needs less: that leaving depends only on scores that were recorded, and not on the one that would
# have come next. The data cannot test that.
