# Writes mixed_trial.json: lme4's fits to 240 seeded responses, on small designs with unequal groups.
# Many of the true variances are zero, so many fits are singular. Run from this folder: Rscript mixed_trial.R
suppressMessages(library(lme4))
set.seed(1)

design <- function(n, groups) data.frame(
  g = c(seq_len(groups), sample(groups, n - groups, TRUE, rexp(groups)^2)), h = sample(4, n, TRUE, 4:1),
  x = round(rnorm(n, 2), 1), z = round(rexp(n), 1), w = sample(4, n, TRUE))
designs <- Map(design, c(30, 40, 50, 60, 80, 120), c(3, 8, 5, 15, 20, 12))
formulas <- paste("y ~ x + z +", c(
  "(1 | g)", "(x | g)", "(x || g)", "(1 | g) + (1 | h)", "(1 | h / g)", "(x + z | g)", "(0 + x | g)",
  "(x | g) + (1 | h)"))
kinds <- c("reml", "ml", "reml", "weighted", "binomial", "poisson", "reml", "cloglog", "negative_binomial")

one <- function(which, text, kind) {
  d <- designs[[which]]
  effect <- function(by, sizes) rnorm(max(by), 0, sample(sizes, 1))[by]
  linear <- kind %in% c("reml", "ml", "weighted")
  eta <- 0.3 * (d$x - 2) + effect(d$g, c(0, 0.3, 1, if (linear) 10)) + effect(d$h, c(0, 0.7)) +
    effect(d$g, c(0, 0, 0.4)) * (d$x - 2)
  n <- nrow(d)
  d$y <- switch(kind, binomial = , cloglog = rbinom(n, d$w, plogis(eta)), poisson = rpois(n, exp(eta + 0.5)),
                negative_binomial = rnbinom(n, 2, mu = exp(eta + 1)), round(10 * (eta + rnorm(n))))
  if (kind %in% c("binomial", "cloglog")) text <- sub("y", "cbind(y, w - y)", text)
  control <- glmerControl(tolPwrss = 1e-12, calc.derivs = FALSE)
  fit <- switch(kind,
    reml = lmer(text, d), ml = lmer(text, d, REML = FALSE), weighted = lmer(text, d, weights = w),
    binomial = glmer(text, d, binomial, control), cloglog = glmer(text, d, binomial("cloglog"), control),
    poisson = glmer(text, d, poisson, control),
    negative_binomial = do.call(glmer.nb, list(as.formula(text), data = d, control = control)))
  list(design = which - 1, formula = text, kind = kind, y = d$y, log_likelihood = as.numeric(logLik(fit)),
       coef = unname(fixef(fit)), singular = isSingular(fit))
}

fits <- list()
tries <- 0
while (length(fits) < 240) {
  tries <- tries + 1
  fit <- try(suppressMessages(suppressWarnings(
    one(sample(6, 1), formulas[tries %% 8 + 1], kinds[tries %% 9 + 1]))), silent = TRUE)
  if (!inherits(fit, "try-error")) fits[[length(fits) + 1]] <- fit
}
jsonlite::write_json(list(designs = designs, fits = fits), "mixed_trial.json", dataframe = "columns",
                     auto_unbox = TRUE, digits = 7)
