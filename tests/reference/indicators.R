# Reference values for fixest's i(). Run from this folder: Rscript indicators.R
suppressMessages({ library(jsonlite); library(fixest) })
setFixest_notes(FALSE)
set.seed(1)
d <- expand.grid(year = 2008:2012, id = 1:18)
d <- transform(d, treated = 1 * (id > 9), flag = id > 9, g = c("c", "a", "b")[id %% 3 + 1], x = round(rnorm(90), 3))
d$lag <- ifelse(d$flag, d$year - 2009 - d$id %% 3, -1000)
d$day <- as.Date(paste0(d$year, "-07-01"))
d$y <- round(rnorm(90) + d$x + (d$lag >= 0), 3)
d$count <- rpois(90, 4)
d$x[7] <- NA

case <- function(formula, family = NULL) {
  m <- if (is.null(family)) feols(as.formula(formula), d, fixef.tol = 1e-10) else
    feglm(as.formula(formula), d, family, fixef.tol = 1e-10, glm.tol = 1e-12)
  list(formula = formula, family = family, names = I(names(coef(m))), coef = I(unname(coef(m))),
       std_error = I(unname(se(m, cluster = ~id))))
}
terms <- c(
  "i(g)", "0 + i(g)", "i(g) | year", "i(g, 'b')", "0 + i(g, ref = 'b')", "0 + i(year) + i(g)", "i(flag)",
  "i(year, x)", "0 + i(year, x)", "i(year, x, ref = TRUE)", "i(year, treated, 2010) + x | id + year",
  "i(year, flag, ref = 2010) | id + year", "i(year, treated) | id + year", "i(year, g)", "0 + i(year, g)",
  "i(year, g, ref = 2010) | id", "i(year, g, ref = 2010, ref2 = 'a') | id + year", "i(year, ref = 2010):x",
  "i(lag, ref = c(-1, -1000)) | id + year", "i(lag, ref = -1) | id + year", "i(flag, x, ref = FALSE)",
  "i(day, treated, ref = '2010-07-01') | id + year", "i(year - 2010, log(id), ref = -2:1)"
)
cases <- c(lapply(paste("y ~", terms), case), list(case("count ~ i(lag, ref = c(-1, -1000)) | id + year", "poisson")))
write_json(list(data = d, cases = cases), "indicators.json", digits = 12, auto_unbox = TRUE, null = "null", dataframe = "columns", na = "null")
