# %% [markdown]
# # Clusters are not classes
#
# [Classification](08_classification.ipynb) is *supervised*: each training row comes with its answer. An
# *unsupervised* method gets only the predictors, and looks for structure among them. It is tempting to expect
# that structure to be the classes.
#
# `fs.model_matrix` hands a formula's columns to any other library. We give scikit-learn the four measurements
# of 150 irises, without the species. Principal components find the plane in which they vary most, and k-means
# finds three tight groups.

# %%
import matplotlib.pyplot as plt
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

import formulasmooth as fs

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
# ## A note on the data
#
# The copy of iris in the UCI Machine Learning Repository differs from Fisher's paper in rows 35 and 38,
# counting from 1, as the repository's own notes say. Row 35 has the wrong petal width, and row 38 the wrong
# sepal width and petal length. Our copy is R's, which has the right values, so results from the UCI file can
# differ slightly from these.

# %%
iris.iloc[[34, 37]].set_axis([35, 38])
