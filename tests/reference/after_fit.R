# Tools that follow a fit, on mtcars. Run from this folder: Rscript after_fit.R
d <- read.csv("../../datasets/mtcars.csv")
d$g <- factor(d$cyl); d$h <- factor(d$am)
exact <- list(epsilon = 1e-14, maxit = 100)
fit <- function(text, family, ...) {
  if (family == "lm") do.call(lm, list(as.formula(text), d, y = TRUE, ...))
  else do.call(glm, list(as.formula(text), family, d, control = exact, ...))
}
plain <- function(x) unname(as.matrix(x))

type3 <- function(text, family) {
  table <- car::Anova(fit(text, family, contrasts = list(g = "contr.sum", h = "contr.sum")), type = 3)
  table <- table[rownames(table) != "(Intercept)", ]
  list(formula = text, family = family, df = table$Df, p = table[[ncol(table)]])
}
added <- function(text, family, scope, test) {
  table <- add1(fit(text, family), as.formula(scope), test = test)
  list(formula = text, family = family, scope = scope, test = test, terms = rownames(table), df = table$Df,
       aic = table$AIC, p = table[[ncol(table)]])
}
terms_of <- function(text, family) {
  m <- fit(text, family, weights = d$gear)
  p <- predict(m, d[1:4, ], type = "terms", se.fit = TRUE)
  list(formula = text, family = family, fit = plain(p$fit), se = plain(p$se.fit),
       constant = attr(p$fit, "constant"), matrix = plain(model.matrix(m)[1:4, ]),
       log_likelihood = c(logLik(m)), deviance = deviance(m))
}
own <- function(text) list(formula = text, coef = unname(coef(lm(as.formula(text), d))))
powers <- seq(-2, 2, 0.5)
logistic <- fit("am ~ wt", "binomial")
jsonlite::write_json(list(
  type3 = list(type3("mpg ~ g * h + wt", "lm"), type3("mpg ~ g * wt + h", "lm"), type3("carb ~ g * h", "poisson"),
               type3("mpg ~ g * h", "Gamma")),
  add1 = list(added("mpg ~ wt + g + h", "lm", "~ .^2 + hp", "F"), added("mpg ~ wt", "lm", "~ . + g * hp", "Chisq"),
              added("mpg ~ wt", "lm", "~ . + I(2 * wt) + hp", "F"), added("carb ~ wt", "poisson", "~ . + g + hp", "Chisq"),
              added("mpg ~ wt", "Gamma", "~ . + g + hp", "F"), added("mpg ~ wt", "Gamma", "~ . + g + hp", "Chisq")),
  terms = list(terms_of("mpg ~ poly(wt, 2) + g * hp", "lm"), terms_of("mpg ~ 0 + g + wt", "lm"),
               terms_of("carb ~ g + log(hp) + offset(log(wt))", "poisson")),
  contrasts = list(own("mpg ~ C(g, cbind(a = c(2, -1, -1), b = c(0, 1, -1))) * wt"),
                   own("mpg ~ C(factor(carb), c(3, 1, 0, 0, -2, -2))"), own("mpg ~ C(g, c(-1, 0, 1), how.many = 1)")),
  alias = plain(unclass(alias(lm(mpg ~ wt + g + I(3 - 2 * wt) + I(cyl + wt), d))$Complete)),
  boxcox = MASS::boxcox(fit("hp ~ wt + g", "lm"), lambda = powers, plotit = FALSE, interp = FALSE)$y,
  delta = unlist(car::deltaMethod(logistic, "-b0 / b1", parameterNames = c("b0", "b1"))[1:2], use.names = FALSE),
  delta_robust = car::deltaMethod(fit("mpg ~ wt + hp", "lm"), "exp(wt) / hp", vcov. = sandwich::vcovHC)$SE
), "after_fit.json", digits = I(12), auto_unbox = TRUE, na = "null")
