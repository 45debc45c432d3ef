# Linear models: estimates, diagnostics, predictions and sandwich covariances. Run from this folder.
suppressMessages({library(sandwich); library(lmtest)})
options(useFancyQuotes = FALSE, width = 200)
plain <- function(x) unname(if (is.matrix(x)) x[, , drop = FALSE] else x)

one <- function(data, text, weights = NULL, cluster = NULL) {
  d <- read.csv(file.path("../../datasets", paste0(data, ".csv")), na.strings = "")
  d <- d[unique(round(seq(1, nrow(d), length.out = min(nrow(d), 60)))), ]
  m <- do.call(lm, list(as.formula(text), d, weights = if (!is.null(weights)) d[[weights]]))
  s <- summary(m)
  used <- d[names(fitted(m)), ]
  new <- used[c(1, 4, 9), ]
  flags <- influence.measures(m)$is.inf
  printed <- capture.output(print(s))
  robust <- lapply(setNames(nm = paste0("HC", 0:3)), function(type) plain(vcovHC(m, type)))
  robust$HAC <- plain(vcovHAC(m))
  list(
    data = data, formula = text, weights = weights, cluster = cluster, rows = as.integer(rownames(d)) - 1,
    names = names(coef(m)), tidy = plain(coef(s)), confint = plain(confint(m, level = 0.9)), vcov = plain(vcov(m)),
    series = lapply(list(
      fitted = fitted(m), residuals = residuals(m), hatvalues = hatvalues(m), rstandard = rstandard(m),
      cooks_distance = cooks.distance(m), loo_residuals = residuals(m) / (1 - hatvalues(m))), plain),
    numbers = list(
      nobs = nobs(m), edf = m$rank, df_residual = m$df.residual, sigma = s$sigma, rss = deviance(m),
      r_squared = s$r.squared, adj_r_squared = s$adj.r.squared, f_statistic = s$fstatistic[[1]], aic = AIC(m), bic = BIC(m)),
    influence = lapply(list(
      rstudent = rstudent(m), dffits = dffits(m), covratio = covratio(m), flag_hat = flags[, "hat"],
      flag_cooks_distance = flags[, "cook.d"], flag_dffits = flags[, "dffit"], flag_covratio = flags[, "cov.r"],
      flag_dfbetas = apply(flags[, seq_len(m$rank), drop = FALSE], 1, any), influential = apply(flags, 1, any)), plain),
    dfbetas = plain(head(dfbetas(m), 8)),
    new = as.integer(rownames(new)) - 1,
    confidence = plain(predict(m, new, interval = "confidence", level = 0.9)),
    prediction = plain(predict(m, new, interval = "prediction", weights = c(1, 2, 4))),
    robust = robust, newey_west = plain(NeweyWest(m, lag = 3, prewhite = FALSE)),
    clustered = plain(vcovCL(m, used[[cluster]])), clustered_hc0 = plain(vcovCL(m, used[[cluster]], type = "HC0")),
    robust_p = plain(coeftest(m, vcovHC(m, "HC3"))[, 4]),
    robust_f = if (attr(terms(m), "intercept") && is.null(m$offset) && !anyNA(coef(m))) waldtest(m, vcov = vcovHC(m, "HC3"))$F[2],
    printed = printed[grep("Residuals:", printed)[1]:length(printed)])
}

jsonlite::write_json(list(
  one("cars", "dist ~ speed + I(speed^2)", cluster = "speed"),
  one("penguins", "bill_length_mm ~ species * bill_depth_mm + sex + year", cluster = "island"),
  one("mtcars", "mpg ~ hp + wt + factor(gear)", "carb", "cyl"),
  one("mtcars", "qsec ~ 0 + hp + drat", cluster = "carb"),
  one("mtcars", "mpg ~ disp + drat + I(disp - 3 * drat) + wt", "gear", "carb"),
  one("airquality", "log(Ozone) ~ Temp + Solar.R + offset(-0.05 * Wind)", cluster = "Month")
), "linear.json", digits = I(12), auto_unbox = TRUE, null = "null", na = "null")
