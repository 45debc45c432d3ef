# stats::smooth.spline. Run from this folder: Rscript spline.R
set.seed(3)
mcycle <- read.csv("../../datasets/mcycle.csv")
x <- round(rlnorm(300), 4)
skewed <- data.frame(x, y = round(sin(2 * log(x)) + rnorm(300, sd = 0.4), 3), w = sample(1:4, 300, TRUE))
x <- rep(1:15, each = 4) + c(0, 1e-9, 2e-9, 3e-9)
near_ties <- data.frame(x, y = round(sin(x / 2) + rnorm(60, sd = 0.3), 3), w = 1)
data <- list(mcycle = data.frame(x = mcycle$times, y = mcycle$accel, w = 1), skewed = skewed, near_ties = near_ties)

one <- function(name, knots = NULL) {
  d <- data[[name]]
  how <- if (is.null(knots)) list() else if (knots == "all") list(all.knots = TRUE) else list(nknots = knots)
  spline <- function(...) do.call(smooth.spline, c(list(d$x, d$y, d$w, ...), how))
  fit <- spline(df = 9)
  at <- seq(min(d$x) - 1, max(d$x) + 1, length.out = 15)
  list(data = name, knots = knots, penalty = fit$lambda, edf = fit$df, count = fit$fit$nk - 2, at = at,
       fit = predict(fit, at)$y, slope = predict(fit, at, deriv = 1)$y, gcv = spline()$cv.crit)
}
distinct <- c(4, 49:52, 120, 199:201, 799:801, 3199:3201, 3232, 3443, 1e5, 1e6)
jsonlite::write_json(
  list(data = data, distinct = distinct, counts = sapply(distinct, .nknots.smspl),
       cases = list(one("mcycle"), one("mcycle", "all"), one("mcycle", 15), one("skewed"), one("near_ties"))),
  "spline.json", digits = I(12), auto_unbox = TRUE, dataframe = "columns", null = "null")
