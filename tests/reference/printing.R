# Printed summaries of random fits whose numbers span many magnitudes. Run from this folder.
options(useFancyQuotes = FALSE, width = 80)
set.seed(1)

one <- function(i) {
  n <- sample(c(5:9, 14, 20), 1)
  size <- function() 10^runif(1, -sample(c(1, 3, 7), 1), sample(c(1, 3, 7), 1))
  d <- data.frame(a = rnorm(n), b = rnorm(n))
  d$y <- (rnorm(1) + d$a * sample(c(0, 1), 1) + rnorm(n) * 10^runif(1, -3, 1)) * size()
  d <- signif(transform(d, a = a * size(), b = b * size()), 8)
  text <- sample(c("y ~ a", "y ~ a + b", "y ~ a * b", "y ~ 0 + a", "y ~ 1", "y ~ 0", "y ~ a + I(2 * a) + b"), 1,
                 prob = c(5, 5, 3, 2, 1, 0.3, 1))
  printed <- capture.output(print(summary(lm(as.formula(text), d))))
  list(formula = text, data = as.list(d), printed = printed[grep("Residuals:", printed):length(printed)])
}

jsonlite::write_json(lapply(1:120, one), "printing.json", digits = I(8), auto_unbox = TRUE)
