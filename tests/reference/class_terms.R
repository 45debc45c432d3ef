# Classifiers with random terms, by ordinal::clmm, and with smooths, by mgcv's ocat and multinom.
library(mgcv)
set.seed(1)
n <- 300
d <- data.frame(x = round(runif(n), 3), z = round(rnorm(n), 3), g = rep(1:25, each = 12), h = sample(8, n, TRUE),
                w = sample(3, n, TRUE))
latent <- with(d, 1.5 * sin(6 * x) + (0.7 + rnorm(25, 0, 0.7)[g]) * z + rnorm(25)[g] + rnorm(8, 0, 0.7)[h])
d$y <- findInterval(latent + rlogis(n), c(-1.5, 0, 1.5)) + 1
d$kind <- with(d, max.col(cbind(0, 2 * sin(6 * x), 3 * cos(4 * x) + z) - log(-log(runif(3 * n))))) - 1
e <- transform(d, g = factor(g), h = factor(h))

mixed <- function(formula, points = 1, weights = NULL) {
  e$prior <- if (is.null(weights)) 1 else e[[weights]]
  m <- ordinal::clmm(as.formula(formula), e, weights = prior, nAGQ = points, gradTol = 1e-7)
  kept <- c(names(m$beta), names(m$alpha))
  list(formula = formula, points = points, weights = weights, estimate = coef(m)[kept],
       error = sqrt(diag(vcov(m)))[kept], sd = I(unlist(lapply(ordinal::VarCorr(m), attr, "stddev"))),
       log_likelihood = logLik(m)[1], aic = AIC(m), effects = ordinal::ranef(m)$g[, 1])
}
smooth <- function(formula, method, m) {
  table <- summary(m)$s.table[!grepl("(g)", rownames(summary(m)$s.table), fixed = TRUE), , drop = FALSE]
  list(formula = formula, method = method, edf = I(table[, 1]), chisq = I(table[, 3]),
       probabilities = predict(m, e[1:8, ], type = "response"))
}
jsonlite::write_json(list(
  data = d,
  mixed = list(
    mixed("ordered(y) ~ x + z + (1 | g)"),
    mixed("ordered(y) ~ x + z + (1 | g)", 9),
    mixed("ordered(y) ~ x + z + (1 | g)", weights = "w"),
    mixed("ordered(y) ~ x + z + (z | g)"),
    mixed("ordered(y) ~ x + z + (1 | g) + (1 | h)")),
  smooth = list(
    smooth("y ~ s(x) + z", "ordinal", gam(y ~ s(x) + z, ocat(R = 4), e, method = "REML")),
    smooth("y ~ s(x) + z + (1 | g)", "ordinal", gam(y ~ s(x) + z + s(g, bs = "re"), ocat(R = 4), e, method = "REML")),
    smooth("kind ~ s(x) + z", "logistic", gam(list(kind ~ s(x) + z, ~ s(x) + z), multinom(K = 2), e)))
), "class_terms.json", digits = 9, auto_unbox = TRUE, null = "null", dataframe = "columns")
