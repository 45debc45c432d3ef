# %% [markdown]
# # Regression as classification
#
# Code two classes as 0 and 1. The mean of that number at $x$ is the probability of class 1 there. So any
# regression is a classifier: estimate the mean, and choose class 1 where it is above one half.
#
# We try it on the mixture from chapter 2 of *The Elements of Statistical Learning*, by Hastie, Tibshirani
# and Friedman. Each class is a blend of ten normal clumps. It is simulated, so we know the true probability,
# and can draw as many test rows as we like.

# %%
import matplotlib.pyplot as plt
import pandas as pd

import formulasmooth as fs

data = fs.datasets.mixture(10_200, seed=0)
train, test = data[:200], data[200:]
formula = "y ~ x1 + x2"


def truth(points):
    return fs.datasets.mixture(seed=0, at=points)["prob"]


# %% [markdown]
# ## A regression, cut at one half
#
# `fs.classify` with `method="lm"` does what we just said, with least squares. The default method is LDA,
# which comes next, because with three or more classes least squares can fail to predict a middle one.

# %%
linear = fs.classify(formula, train, method="lm")
by_hand = fs.lm(formula, train).predict(test) > 0.5
print("the same labels:", (linear.predict(test) == by_hand).all())
linear.plot();

# %% [markdown]
# ## Five classifiers and the best possible
#
# The *Bayes classifier* chooses whichever class is truly likelier. Nothing can beat it on average, and it
# still makes mistakes, because the classes overlap. Its boundary is the broad grey line.

# %%
fits = {
    "linear": linear,
    "LDA": linear.update(method="lda"),
    "logistic": linear.update(method="logistic"),
    "15-NN": linear.update(method="knn", k=15),
    "1-NN": linear.update(method="knn", k=1),
}
fs.overlay(linear=linear, LDA=fits["LDA"], logistic=fits["logistic"], truth=truth);

# %% [markdown]
# Three different ideas give much the same line. Linear discriminant analysis takes each class to be a single
# normal clump, of the same shape; with two classes of equal size its boundary is exactly that of least
# squares. Logistic regression makes the log odds linear. None of them can bend. Nearest neighbours can:

# %%
_, axes = plt.subplots(1, 2, figsize=(12, 4), sharey=True)
for name, ax in zip(["15-NN", "1-NN"], axes, strict=True):
    fs.overlay(fits[name], labels=[name], truth=truth, ax=ax)

# %%
print(f"Bayes classifier on the test rows: {((test['prob'] > 0.5) != test['y']).mean():.3f}")
table = fs.compare(**fits, test=test)
table[["edf", "error_rate", "loocv", "test_error"]].round(3)

# %% [markdown]
# `error_rate` is on the training rows, `loocv` leaves each out in turn, and `test_error` is on the new ones.
#
# The lines are too stiff, and miss the bend in the middle. 1-NN builds an island around every stray point, so
# it is perfect in training and the worst on new rows. 15-NN follows the Bayes boundary, and comes within half
# a percentage point of its error. Leave-one-out error sees through 1-NN, but 200 rows are too few for it to
# rank the other four.
#
# ## Probabilities against labels
#
# A label throws away how sure the model was. Here are the probabilities behind two of the boundaries, from
# the plain regressions of the 0s and 1s. The deeper a class's tint, the surer the model is of that class.
# A map is blank where it would be far from the rows.

# %%
_, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), sharey=True)
fs.glm(formula, train, family="binomial").plot(ax=left).set_title("logistic")
fs.knn(formula, train, k=15).plot(ax=right).set_title("15-NN");

# %% [markdown]
# They mean something. Sort the test rows by what 15-NN said, and count how many were in class 1:

# %%
said = fits["15-NN"].predict_proba(test)[1]
about = ((5 * said).round() / 5).rename("said about")
test["y"].groupby(about).agg(rows="size", share_in_class_1="mean").round(2)

# %% [markdown]
# A mean of labels cannot leave the range from 0 to 1, but a fitted plane can. Least squares gives scores that
# are not probabilities, and `predict_proba` has to clip them.

# %%
scores = linear.predict_scores(test)[1]
print(f"scores run from {scores.min():.2f} to {scores.max():.2f}")

# %% [markdown]
# We can score the probabilities by their mean squared error. Harden them to 0 or 1 and that becomes the error
# rate, which is much higher. Only 1-NN has nothing to lose, as it never says anything but 0 or 1.

# %%
soft = {name: ((fit.predict_proba(test)[1] - test["y"]) ** 2).mean() for name, fit in fits.items()}
pd.DataFrame({"probabilities": soft, "hardened": table["test_error"]}).round(3)

# %% [markdown]
# Probabilities also let you decide later. If missing a 1 costs four times as much as a false alarm, the best
# cut is at 1/5 and not at 1/2. No refit is needed.

# %%
for cut in (0.5, 0.2):
    counts = fits["logistic"].confusion_matrix(test, threshold=cut)
    missed, alarms = counts.loc[1, 0], counts.loc[0, 1]
    print(f"cut at {cut}: {missed} missed, {alarms} false alarms, cost {4 * missed + alarms}")

# %% [markdown]
# Next, [choosing a model](14_choosing.ipynb) picks among many predictors. Every row here came with its class,
# and [clusters](16_clusters.ipynb) asks what can be found without them.
