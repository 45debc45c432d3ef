# F tests of overdispersed counts, which are those of the quasi-families. Run from this folder: Rscript count_f_test.R
set.seed(3)
d <- data.frame(x = round(rnorm(40), 2), g = rep(c("a", "b", "c", "d"), 10), trials = rep(8:12, 8))
d$count <- rnbinom(40, mu = exp(2 + d$x / 2), size = 2)
d$share <- rbinom(40, d$trials, plogis(d$x + rnorm(40))) / d$trials

one <- function(response, family) {
  fit <- function(terms) glm(reformulate(terms, response), paste0("quasi", family), d, weights = trials,
                             control = list(epsilon = 1e-14))
  full <- fit(c("x", "g"))
  last <- function(table) unname(as.matrix(table[-1, c("F", "Pr(>F)")]))
  slope <- unname(coef(summary(full))["x", ])
  # R's drop1 divides by the mean deviance, so each deletion is taken from anova.
  list(response = response, family = family, sequential = last(anova(full, test = "F")),
       wald = c(slope[3]^2, slope[4]),
       deletions = rbind(last(anova(fit("g"), full, test = "F")), last(anova(fit("x"), full, test = "F"))))
}
jsonlite::write_json(list(data = d, cases = list(one("count", "poisson"), one("share", "binomial"))),
                     "count_f_test.json", digits = I(15), auto_unbox = TRUE, dataframe = "columns")
