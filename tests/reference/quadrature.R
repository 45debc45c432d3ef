# Writes quadrature.json: lme4's fits by adaptive quadrature, on small groups. Run from this folder: Rscript quadrature.R
suppressMessages(library(lme4))
set.seed(5)
d <- data.frame(g = rep(1:60, sample(2:4, 60, TRUE)))
n <- nrow(d)
d$x <- round(rnorm(n), 1)
d$w <- sample(3, n, TRUE)
d$h <- sample(4, n, TRUE)
eta <- -1 + d$x + rnorm(60, 0, 2.5)[d$g]
d$y <- rbinom(n, 1, plogis(eta))
d$k <- rbinom(n, d$w, plogis(eta))
d$count <- rnbinom(n, 2, mu = d$w * exp(eta / 2 - 1))
converged <- glmerControl("bobyqa", tolPwrss = 1e-13, optCtrl = list(rhoend = 1e-9))

fitted_by <- function(text, family, link, points, weighted = FALSE, theta = NULL) {
  distribution <- if (is.null(theta)) get(family)(link) else MASS::negative.binomial(theta)
  m <- do.call(glmer, list(as.formula(text), d, distribution, converged, nAGQ = points, weights = if (weighted) d$w))
  effects <- as.data.frame(ranef(m))
  call <- list(formula = text, family = family, link = link, quadrature = points)
  list(call = c(call, if (weighted) list(weights = "w"), if (!is.null(theta)) list(theta = theta)),
       coefficients = unname(coef(summary(m))[, 1:2]), sd = as.data.frame(VarCorr(m))$sdcor,
       effects = rbind(effects$condval, effects$condsd)[, 1:6], fitted = unname(fitted(m))[1:6], log_likelihood = c(logLik(m)))
}
fits <- list(
  fitted_by("y ~ x + (1 | g)", "binomial", "logit", 50), fitted_by("y ~ x + (1 | g)", "binomial", "logit", 1),
  fitted_by("y ~ x + (1 | g)", "binomial", "cloglog", 3, weighted = TRUE),
  fitted_by("cbind(k, w - k) ~ x + (1 | g)", "binomial", "probit", 4),
  fitted_by("count ~ x + offset(log(w)) + (1 | g)", "poisson", "log", 9),
  fitted_by("count ~ x + (1 | g)", "negative_binomial", "log", 5, theta = 2))
small <- glmer(y ~ 1 + (1 | g), d, binomial, converged, nAGQ = 50)
out <- list(data = d, fits = fits, chisq = 2 * (fits[[1]]$log_likelihood - c(logLik(small))))
jsonlite::write_json(out, "quadrature.json", dataframe = "columns", auto_unbox = TRUE, digits = I(8))
