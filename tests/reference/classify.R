# Reference values for classify. Run from this folder: Rscript classify.R
suppressMessages({ library(jsonlite); library(MASS); library(nnet) })
d <- na.omit(read.csv("../../datasets/penguins.csv", stringsAsFactors = TRUE, na.strings = c("NA", "")))
at <- seq(1, nrow(d), 22)

discriminant <- function(method, formula, prior = NULL) {
  arguments <- c(list(as.formula(formula), d), if (!is.null(prior)) list(prior = prior))
  m <- do.call(method, arguments)
  y <- d[[all.vars(as.formula(formula))[1]]]
  left_out <- do.call(method, c(arguments, CV = TRUE))$posterior
  list(method = method, formula = formula, priors = prior, proba = predict(m, d[at, ])$posterior,
       left_out = left_out[at, ], loocv = mean(max.col(left_out, "first") != as.integer(y)),
       error_rate = mean(max.col(predict(m)$posterior, "first") != as.integer(y)))
}

logistic <- function(formula) {
  m <- multinom(as.formula(formula), d, trace = FALSE, maxit = 5000, reltol = 1e-16)
  list(formula = formula, proba = predict(m, d[at, ], type = "probs"), coef = t(coef(m)), edf = m$edf)
}

write_json(list(
  at = at - 1,
  discriminants = list(
    discriminant("lda", "species ~ bill_length_mm + body_mass_g"),
    discriminant("lda", "species ~ bill_depth_mm + sex", c(0.2, 0.5, 0.3)),
    discriminant("lda", "sex ~ body_mass_g"),
    discriminant("qda", "species ~ bill_length_mm + body_mass_g"),
    discriminant("qda", "sex ~ bill_depth_mm + flipper_length_mm", c(0.7, 0.3))),
  logistic = list(logistic("species ~ scale(bill_depth_mm) + sex"), logistic("island ~ scale(body_mass_g)"))),
  "classify.json", digits = I(11), auto_unbox = TRUE, null = "null")
