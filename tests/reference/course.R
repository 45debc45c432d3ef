# MASS::rlm, quantreg::rq, glmnet and leaps. Run from this folder: Rscript course.R
# lasso_folds.csv holds each row's fold, as fs.lasso deals them at seed 0.
suppressMessages({library(MASS); library(quantreg); library(glmnet); library(leaps)})
read <- function(name) read.csv(paste0("../../datasets/", name, ".csv"), na.strings = "", stringsAsFactors = TRUE,
                                row.names = if (name == "mtcars") 1)
values <- function(x) I(unname(as.numeric(x)))
weighted <- function(data, weights) {
  d <- read(data)
  list(d = d, w = if (is.null(weights)) rep(1, nrow(d)) else d[[weights]])
}

robust <- function(data, formula, psi = "huber", method = "M", weights = NULL) {
  set.seed(1)
  given <- weighted(data, weights)
  arguments <- list(as.formula(formula), given$d, weights = given$w, acc = 1e-13, maxit = 1000, method = method)
  fit <- do.call(rlm, c(arguments, if (method == "M") list(psi = paste0("psi.", psi))))
  list(data = data, formula = formula, options = list(psi = psi, method = method, weights = weights),
       coef = values(coef(fit)), se = values(coef(summary(fit))[, 2]), sigma = fit$s, robustness = values(fit$w))
}

quantile <- function(data, formula, tau, weights = NULL) {
  given <- weighted(data, weights)
  fit <- do.call(rq, list(as.formula(formula), tau, given$d, weights = given$w))
  table <- coef(suppressWarnings(summary(fit, se = "nid")))
  list(data = data, formula = formula, options = list(tau = tau, weights = weights), coef = values(table[, 1]),
       se = values(table[, 2]), p = values(table[, 4]), loss = fit$rho, aic = AIC(fit)[1])
}

net <- function(formula, penalty, alpha = 1, family = "gaussian", weights = NULL, rows = 32) {
  given <- weighted("mtcars", weights)
  frame <- model.frame(as.formula(formula), head(given$d, rows))
  x <- model.matrix(terms(frame), frame)
  intercept <- attr(terms(frame), "intercept") == 1
  if (intercept) x <- x[, -1]
  arguments <- list(x, model.response(frame), family = family, alpha = alpha, weights = head(given$w, rows),
                    offset = model.offset(frame), intercept = intercept, thresh = 1e-22, maxit = 1e8)
  fit <- suppressWarnings(do.call(glmnet, c(arguments, list(lambda = penalty * c(8, 4, 2, 1)))))
  sequence <- suppressWarnings(do.call(glmnet, arguments))$lambda
  out <- list(formula = formula, rows = rows, top = sequence[2]^2 / sequence[3],
              options = list(penalty = penalty, alpha = alpha, family = family, weights = weights),
              coef = values(tail(as.numeric(coef(fit)[, 4]), ncol(x) + intercept)))
  if (rows == 32) {
    folds <- list(lambda = head(sequence, 30), foldid = read.csv("lasso_folds.csv")$fold)
    search <- suppressWarnings(do.call(cv.glmnet, c(arguments, folds)))
    out <- c(out, list(cv = values(search$cvm), std_error = values(search$cvsd)))
  }
  out
}

best <- function(formula, method, weights = NULL) {
  given <- weighted("mtcars", weights)
  found <- summary(do.call(regsubsets, list(as.formula(formula), given$d, given$w, nvmax = 20, method = method)))
  list(formula = formula, method = method, weights = weights, rss = values(found$rss),
       adj_r_squared = values(found$adjr2), cp = values(found$cp), bic = values(found$bic))
}

cases <- list(
  rlm = list(
    robust("airquality", "Ozone ~ Solar.R + Wind + Temp"),
    robust("airquality", "Ozone ~ Wind + factor(Month)", "bisquare"),
    robust("mtcars", "mpg ~ wt + hp", weights = "carb"),
    robust("mtcars", "hp ~ 0 + disp + carb", "bisquare", weights = "gear"),
    robust("cars", "dist ~ speed", "bisquare", "MM"),
    robust("anscombe", "y1 ~ x1", "bisquare", "MM")
  ),
  rq = list(
    quantile("airquality", "Ozone ~ Solar.R + Wind + Temp", 0.5),
    quantile("airquality", "Ozone ~ poly(Temp, 2) + Wind", 0.9),
    quantile("mtcars", "mpg ~ wt + hp", 0.3, "carb"),
    quantile("mcycle", "accel ~ 0 + times + I(times^2)", 0.03)
  ),
  lasso = list(
    net("mpg ~ .", 0.3),
    net("mpg ~ wt * factor(cyl) + hp", 0.2, 0.3, weights = "carb"),
    net("mpg ~ wt + hp + qsec", 2, 0),
    net("mpg ~ wt + hp + drat + offset(qsec)", 0.5, 0.5),
    net("mpg ~ 0 + wt + hp + qsec + drat", 0.5, 0.5),
    net("mpg ~ .", 0.05, rows = 8),
    net("mpg ~ (wt + hp + qsec + drat + disp)^3", 0.5, 0.02, rows = 6),
    net("am ~ wt + hp + qsec + drat", 0.03, 1, "binomial"),
    net("vs ~ wt + hp + mpg", 0.05, 0.5, "binomial", "gear"),
    net("carb ~ wt + hp + qsec + am + offset(log(gear))", 0.05, 0.8, "poisson")
  ),
  subsets = list(
    best("mpg ~ .", "exhaustive"), best("mpg ~ .", "forward"), best("mpg ~ .", "backward"),
    best("qsec ~ mpg + hp + wt + drat + disp + vs", "exhaustive", "carb")
  )
)
jsonlite::write_json(cases, "course.json", digits = I(11), auto_unbox = TRUE, null = "null")
