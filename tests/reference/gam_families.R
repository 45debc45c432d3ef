# mgcv's fits across families, smooths and criteria. Run from this folder:
#   Rscript gam_families.R [count seed file]
# The samples are not stored: benchmarks/gam_families.py draws the same ones from the same generator.
suppressMessages(library(mgcv))
given <- if (length(commandArgs(TRUE))) commandArgs(TRUE) else c(360, 2027, "gam_families.json")
state <- as.numeric(given[2])
uniform <- function(n) vapply(seq_len(n), function(i) (state <<- (48271 * state) %% 2147483647) / 2147483647, 0)
# The lengths of these three lists share no factor, so that the cases go through their combinations.
families <- list(
  "gaussian identity" = gaussian(), "poisson log" = poisson(), "binomial logit" = binomial(),
  "gamma log" = Gamma("log"), "negative_binomial log" = nb(), "quasipoisson log" = quasipoisson(),
  "binomial probit" = binomial("probit"), "quasibinomial logit" = quasibinomial(),
  "inverse_gaussian log" = inverse.gaussian("log"), "tweedie log" = Tweedie(1.5, "log"),
  "gamma inverse" = Gamma(), "gaussian log" = gaussian("log"), "poisson sqrt" = poisson("sqrt"))
formulas <- c(
  "y ~ s(x) + s(z)", "y ~ g + s(x, bs = 'cr') + offset(o)", "y ~ te(x, z, k = 4)", "y ~ s(x, bs = 'cc') + s(h, bs = 're')",
  "y ~ s(x, z, k = 15)", "y ~ g + s(x, by = g, k = 6)", "y ~ s(x, k = 6) + s(z, k = 6) + ti(x, z, k = 3)",
  "y ~ s(x) + s(z, k = 5) + s(v, k = 5)", "y ~ s(x, k = 8) + s(z, k = 4, fx = TRUE) + s(v, sp = 0.5)",
  "y ~ s(x) + s(h, bs = 're') + s(h, v, bs = 're')", "y ~ s(z, bs = 'cr', k = 5) + s(x, by = v, k = 6)")
methods <- c("reml", "reml", "gcv", "reml", "ml", "reml", "reml")
SELECTING <- formulas[8]

one <- function(i) {
  name <- names(families)[i %% length(families) + 1]
  formula <- formulas[i %% length(formulas) + 1]
  method <- methods[i %% length(methods) + 1]
  n <- 100 + floor(200 * uniform(1))
  d <- data.frame(x = uniform(n), z = uniform(n), v = uniform(n), g = factor(1:n %% 2), h = factor(1:n %% 7))
  f <- (0.3 + uniform(1)) * (sin(2 * pi * d$x) + d$z^2 + (1:n %% 7 - 3) / 10) / 1.5
  u <- uniform(n)
  d$o <- d$v / 100
  d$w <- if (name %in% c("binomial probit", "quasibinomial logit") || i %% 5 == 0) 1 + 1:n %% 4 else 1
  d$y <- switch(sub(" .*", "", name),
    gaussian = exp(1 + f / 2) + qnorm(u) / 4, poisson = qpois(u, exp(1.5 + f / 2)),
    binomial = , quasibinomial = qbinom(u, d$w, plogis(1.5 * f)) / d$w,
    gamma = , inverse_gaussian = qgamma(u, 6) / 6 * exp(f / 2),
    negative_binomial = , quasipoisson = qnbinom(u, 3, mu = exp(1 + f)),
    tweedie = pmax(qgamma(u, 2) - 0.5, 0) * exp(f))
  family <- if (startsWith(name, "negative")) nb() else families[[name]]  # nb() keeps its last theta
  fit <- suppressWarnings(gam(as.formula(formula), family, d, weights = w, select = formula == SELECTING,
                              method = c(gcv = "GCV.Cp", reml = "REML", ml = "ML")[[method]]))
  s <- summary(fit)
  first <- predict(fit, d[1:8, ], se.fit = TRUE)
  list(family = name, formula = formula, method = method, select = formula == SELECTING, score = unname(fit$gcv.ubre),
       eta = c(first$fit), se = c(first$se.fit)[1], sd = sd(fit$linear.predictors), edf = sum(fit$edf),
       dispersion = fit$sig2, aic = AIC(fit), adj_r_squared = s$r.sq, explained = s$dev.expl,
       theta = if (is.null(fit$family$getTheta)) NA else fit$family$getTheta(TRUE),
       ref_df = I(unname(s$s.table[, 2])), p_value = I(unname(s$s.table[, 4])))
}
cases <- lapply(seq_len(as.integer(given[1])) - 1, one)
jsonlite::write_json(list(seed = given[2], cases = cases), given[3], digits = I(6), auto_unbox = TRUE, na = "null")
