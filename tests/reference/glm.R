# Reference values for glm. Run from this folder: Rscript glm.R
suppressMessages({ library(jsonlite); library(sandwich) })
set.seed(11)
n <- 48
d <- data.frame(x = round(rnorm(n), 3), z = round(runif(n, 1, 3), 3), g = sample(c("a", "b", "c"), n, TRUE),
                w = sample(1:4, n, TRUE), size = sample(3:12, n, TRUE), block = rep(1:8, each = 6))
d$b <- rbinom(n, 1, plogis(0.3 + d$x))
d$answer <- ifelse(d$b == 1, "yes", "no")
d$s <- rbinom(n, d$size, plogis(-0.8 + 0.4 * d$x))
d$p <- d$s / d$size
d$count <- rpois(n, d$z * exp(1 + 0.3 * d$x))
d$time <- round(rgamma(n, 6, 6 / exp(1 + 0.2 * d$x)), 3)
d$twice <- 2 * d$x
d$gap <- replace(d$z, c(3, 17), NA)
new <- data.frame(x = c(-1, 0.2, 1), z = c(1.5, 2, 2.5), g = c("a", "c", "b"))
new <- transform(new, twice = 2 * x, gap = z)

case <- function(formula, family, link = NULL, weights = NULL, rows = FALSE) {
  make <- get(if (family == "gamma") "Gamma" else family)
  chosen <- if (is.null(link)) make() else do.call(make, list(link = link))
  data <- transform(d, answer = factor(answer), prior = if (is.null(weights)) 1 else d[[weights]])
  run <- function(...) do.call(glm, list(as.formula(formula), chosen, data, weights = quote(prior), ...))
  # R's errors use the weights of the step before its last, so start again from the converged estimates.
  usual <- run()
  m <- usual
  for (again in 1:25) m <- run(start = replace(coef(m), is.na(coef(m)), 0))
  m$iter <- usual$iter
  printed <- capture.output(print(summary(m)))
  link_fit <- suppressWarnings(predict(m, new, se.fit = TRUE))
  out <- list(
    formula = formula, family = family, link = link, weights = weights, names = names(coef(m)), coef = coef(m),
    tests = coef(summary(m)), printed = printed[grep("^Coefficients", printed):(length(printed) - 1)],
    numbers = list(deviance = deviance(m), null_deviance = m$null.deviance, aic = AIC(m), bic = BIC(m),
                   dispersion = summary(m)$dispersion, sigma = sigma(m), df_residual = df.residual(m),
                   log_likelihood = c(logLik(m))),
    confint = tryCatch(suppressWarnings(suppressMessages(confint(m))), error = function(e) NULL),
    link_fit = cbind(link_fit$fit, link_fit$se.fit),
    response_fit = with(suppressWarnings(predict(m, new, type = "response", se.fit = TRUE)), cbind(fit, se.fit)),
    robust = lapply(list(HC0 = vcovHC(m, "HC0"), HC1 = vcovHC(m, "HC1"), HC3 = vcovHC(m, "HC3"), HAC = vcovHAC(m),
                         cluster = vcovCL(m, data[names(fitted(m)), "block"])), function(v) sqrt(diag(v))))
  if (rows) {
    out$series <- list(fitted = fitted(m), residuals = residuals(m), pearson_residuals = residuals(m, "pearson"),
                       hatvalues = hatvalues(m), rstandard = rstandard(m), cooks_distance = cooks.distance(m))
    out$influence <- list(rstudent = rstudent(m), dffits = dffits(m), covratio = covratio(m))
    out$dfbetas <- dfbetas(m)
  }
  out
}

cases <- list(
  logit = case("b ~ x + g", "binomial", rows = TRUE),
  text = case("answer ~ x + gap", "binomial"),
  weighted = case("b ~ x", "binomial", weights = "w"),
  probit = case("b ~ x + z", "binomial", "probit"),
  cloglog = case("b ~ x + offset(log(z))", "binomial", "cloglog"),
  cauchit = case("b ~ x", "binomial", "cauchit"),
  counts = case("cbind(s, size - s) ~ x + g", "binomial"),
  weighted_counts = case("cbind(s, size - s) ~ x", "binomial", weights = "w", rows = TRUE),
  proportions = case("p ~ x", "binomial", weights = "size"),
  risk_ratio = case("cbind(s, size - s) ~ x", "binomial", "log"),
  aliased = case("b ~ x + twice + z", "binomial"),
  rate = case("count ~ x + g + offset(log(z))", "poisson"),
  no_intercept = case("count ~ 0 + x + z + offset(log(z))", "poisson", weights = "w"),
  additive = case("I(count + 3) ~ x + z", "poisson", "identity"),
  root = case("count ~ x + z", "poisson", "sqrt"),
  gamma = case("time ~ x", "gamma", weights = "w", rows = TRUE),
  gamma_log = case("time ~ x + g", "gamma", "log"),
  gamma_identity = case("time ~ x", "gamma", "identity"),
  gaussian = case("time ~ x + z", "gaussian", weights = "w"),
  gaussian_log = case("time ~ x", "gaussian", "log"),
  gaussian_inverse = case("time ~ x", "gaussian", "inverse"))
write_json(list(data = d, new = new, cases = cases), "glm.json", digits = I(11), auto_unbox = TRUE,
           dataframe = "columns", null = "null", na = "null")
