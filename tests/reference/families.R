# Reference values for the quasi, negative binomial, inverse Gaussian and Tweedie families.
# Run from this folder: Rscript families.R
suppressMessages({ library(jsonlite); library(sandwich); library(MASS); library(statmod) })
options(useFancyQuotes = FALSE)
set.seed(15)
n <- 60
d <- data.frame(x = round(rnorm(n), 2), z = round(runif(n, 1, 3), 2), g = sample(c("a", "b", "c"), n, TRUE),
                w = sample(1:3, n, TRUE), size = sample(5:20, n, TRUE), block = rep(1:10, each = 6))
d$count <- rnbinom(n, size = 2, mu = d$z * exp(1.5 + 0.4 * d$x))
d$s <- rbinom(n, d$size, plogis(0.5 * d$x + rnorm(n)))
d$time <- round(rinvgauss(n, exp(1 + 0.15 * d$x), 30), 3)
d$claim <- round(rgamma(n, 2 * rpois(n, exp(0.4 * d$x))), 2)
control <- glm.control(1e-14, 200)

case <- function(formula, family, options = list()) {
  fit <- function(f) {
    given <- list(f, data = d, control = control, weights = if (!is.null(options$weights)) d$w)
    if (is.character(family)) do.call(glm.nb, c(given, link = family)) else do.call(glm, c(given, list(family = family)))
  }
  m <- fit(as.formula(formula)); smaller <- fit(update(formula(m), . ~ . - g))
  nb <- inherits(m, "negbin"); test <- if (nb) "Chisq" else "F"; s <- summary(m)
  last <- function(table) table[[ncol(table)]]
  list(formula = formula, options = options, want = Filter(Negate(is.null), list(
    coef = unname(coef(m)), std_error = unname(s$coefficients[, 2]), p_value = unname(s$coefficients[, 4]),
    deviance = deviance(m), null_deviance = m$null.deviance, dispersion = s$dispersion, aic = AIC(m), bic = BIC(m),
    theta = m$theta, theta_std_error = m$SE.theta, cooks_distance = unname(cooks.distance(m))[1:5],
    anova = last(suppressWarnings(anova(m, test = test))), pair = last(anova(smaller, m, test = test)),
    drop1 = last(drop1(m, test = test)), drop1_chisq = last(drop1(m, test = "Chisq")), drop1_aic = drop1(m)$AIC,
    hc3 = unname(sqrt(diag(vcovHC(m)))), clustered = unname(sqrt(diag(vcovCL(m, d$block)))),
    confint = unname(suppressMessages(confint(profile(m, alpha = 0.01, del = 0.1, maxsteps = 60)))))))
}

cases <- list(
  quasipoisson = case("count ~ x + g + offset(log(z))", quasipoisson(), list(family = "quasipoisson")),
  quasibinomial = case("cbind(s, size - s) ~ x + g", quasibinomial(), list(family = "quasibinomial")),
  negative_binomial = case("count ~ x + g + offset(log(z))", "log", list(family = "negative_binomial")),
  weighted_sqrt = case("count ~ x + g", "sqrt", list(family = "negative_binomial", link = "sqrt", weights = "w")),
  inverse_gaussian = case("time ~ x + g", inverse.gaussian(), list(family = "inverse_gaussian")),
  weighted_log = case("time ~ x + g", inverse.gaussian("log"),
                      list(family = "inverse_gaussian", link = "log", weights = "w")),
  tweedie = case("claim ~ x + g", tweedie(1.3, 0), list(family = "tweedie", power = 1.3)))

given <- glm(count ~ x + g, negative.binomial(3), d, control = control)
path <- step(glm.nb(count ~ x * z + g + w, d, control = control), trace = 0)$anova
printed <- capture.output(summary(glm.nb(count ~ x + g, d)))
write_json(list(data = d, cases = cases, printed = printed[-seq_len(grep("^Coefficients", printed))],
                given = list(std_error = unname(summary(given, dispersion = 1)$coefficients[, 2]), aic = AIC(given)),
                path = list(step = as.character(path$Step), deviance = path$Deviance, aic = path$AIC)),
           "families.json", digits = I(10), auto_unbox = TRUE, dataframe = "columns", na = "null")
