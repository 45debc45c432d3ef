# Writes joint_deviance.json: mgcv's deviances for families with further parameters. Run from this folder: Rscript joint_deviance.R
suppressMessages(library(mgcv))
set.seed(3)
d <- data.frame(x = round(runif(120), 2))
d$share <- round(rbeta(120, 9 * plogis(2 * d$x - 1.5), 9 * plogis(1.5 - 2 * d$x)), 4)
d$level <- round(3 * d$x + exp(d$x) * rt(120, 5), 3)
d$amount <- round(rTweedie(exp(d$x), 1.4, 1.2), 3)
d$count <- rpois(120, exp(1 + d$x)) * (runif(120) > 0.3)

fitted_by <- function(formula, family, call) {
  m <- gam(formula, family, d, method = "REML", control = list(epsilon = 1e-12, newton = list(conv.tol = 1e-11)))
  list(call = call, deviance = deviance(m), null_deviance = m$null.deviance, residuals = unname(residuals(m))[1:12])
}
fits <- list(
  fitted_by(share ~ x, betar(), list(formula = "share ~ x", family = "beta")),
  fitted_by(level ~ x, scat(), list(formula = "level ~ x", family = "student_t")),
  fitted_by(amount ~ x, tw(), list(formula = "amount ~ x", family = "tweedie")),
  fitted_by(list(level ~ x, ~x), gaulss(b = 0), list(formula = "level ~ x", family = "gaussian", dispersion = "~ x")),
  fitted_by(list(count ~ x, ~1), ziplss(), list(formula = "count ~ x", family = "poisson", hurdle = "~ 1")))
jsonlite::write_json(list(data = d, fits = fits), "joint_deviance.json", dataframe = "columns", auto_unbox = TRUE, digits = I(8))
