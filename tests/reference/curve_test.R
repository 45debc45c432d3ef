# Tests of one curve against another. Run from this folder: Rscript curve_test.R
read <- function(name) read.csv(sprintf("../../datasets/%s.csv", name))
exact <- function(...) loess(dist ~ speed, read("cars"), surface = "direct", statistics = "exact", ...)
stiff <- exact(degree = 1); loose <- exact(span = 0.5)

gams <- function(data, formulas, weights = NULL) lapply(c("gcv", "reml"), function(method) {
  d <- read(data)
  fits <- lapply(formulas, function(f)
    do.call(mgcv::gam, list(as.formula(f), data = d, weights = if (!is.null(weights)) d[[weights]],
                            method = c(gcv = "GCV.Cp", reml = "REML")[[method]])))
  table <- do.call(anova, c(fits, test = "F"))
  list(data = data, formulas = formulas, weights = weights, method = method, table = signif(unname(as.matrix(table)), 6))
})
out <- list(
  loess = as.list(setNames(anova(stiff, loose)[2, 3:4], c("f", "p_value"))),
  gams = c(gams("airquality", c("Ozone ~ s(Wind) + Temp", "Ozone ~ s(Wind) + s(Temp)")),
           gams("airquality", c("Ozone ~ Temp + Wind", "Ozone ~ s(Temp) + Wind", "Ozone ~ s(Temp) + s(Wind)"), "Month"),
           gams("mcycle", c("accel ~ s(times, k = 20)", "accel ~ s(times, k = 6)")),
           gams("mtcars", c("mpg ~ s(hp)", "mpg ~ s(hp) + s(wt, k = 5) + am"))))
writeLines(jsonlite::toJSON(out, digits = NA, auto_unbox = TRUE, null = "null", na = "null"), "curve_test.json")
