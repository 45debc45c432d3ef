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
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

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
# The lines are too stiff, and miss the bend in the middle. 1-NN builds an island around every stray point, so
# it is perfect in training and the worst on new rows. 15-NN follows the Bayes boundary, and comes within half
# a percentage point of its error. Leave-one-out error sees through 1-NN, but 200 rows are too few for it to
# rank the other four.
#
# ## Probabilities against labels
#
# A label throws away how sure the model was. Here are the probabilities behind two of the boundaries, from
# the plain regressions of the 0s and 1s.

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
# ## Supervised and unsupervised
#
# Everything so far was *supervised*: each training row came with its answer. An *unsupervised* method gets
# only the predictors, and looks for structure among them. It is tempting to expect that structure to be the
# classes.
#
# `fs.model_matrix` hands a formula's columns to any other library. We give scikit-learn the four measurements
# of 150 irises, without the species. Principal components find the plane in which they vary most, and k-means
# finds three tight groups.

# %%
iris = fs.datasets.load("iris")
X = fs.model_matrix("~ 0 + . - Species", iris)

pca = PCA(2).fit(X)
plane = pd.DataFrame(pca.transform(X), columns=["PC1", "PC2"])
print(f"the plane holds {pca.explained_variance_ratio_.sum():.0%} of the variance")


def clusters(columns, count):
    found = KMeans(count, n_init=200, random_state=0).fit_predict(columns)
    return pd.Series(pd.factorize(found)[0] + 1, name="cluster")  # numbered in order of appearance


# %%
_, axes = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True)
for groups, ax in zip([iris["Species"], clusters(X, 3)], axes, strict=True):
    for (name, rows), marker in zip(plane.groupby(groups, observed=True), "o^s", strict=True):
        ax.scatter("PC1", "PC2", data=rows, marker=marker, s=18, label=name)
    ax.set(xlabel="PC1", ylabel="PC2")
    ax.legend(title=groups.name, loc="upper center", fontsize="small")

# %%
pd.crosstab(iris["Species"], clusters(X, 3))

# %% [markdown]
# Setosa stands apart, and k-means finds it. The other two species form one long cloud, which k-means cuts in
# the wrong place: 16 flowers land with the other species. And the answer depends on the units. Put the four
# measurements on one scale, and the clusters change.

# %%
pd.crosstab(iris["Species"], clusters((X - X.mean()) / X.std(), 3))

# %% [markdown]
# Given the labels, a linear boundary does far better, even when each flower is left out of its own fit.

# %%
lda = fs.classify("Species ~ .", iris, method="lda")
print(f"LDA, leaving one out: {lda.loocv * lda.nobs:.0f} of {lda.nobs} wrong")

# %% [markdown]
# Clusters are not classes. K-means answered its own question, which groups are tightest, and nothing made
# that the botanist's question.
#
# ### A note on the data
#
# The copy of iris in the UCI Machine Learning Repository differs from Fisher's paper in rows 35 and 38,
# counting from 1, as the repository's own notes say. Row 35 has the wrong petal width, and row 38 the wrong
# sepal width and petal length. Our copy is R's, which has the right values, so results from the UCI file can
# differ slightly from these.

# %%
iris.iloc[[34, 37]].set_axis([35, 38])
