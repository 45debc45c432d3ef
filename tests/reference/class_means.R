# Means, contrasts and slopes of classifiers. Run from this folder: Rscript class_means.R
suppressMessages({library(emmeans); library(marginaleffects)})
d <- na.omit(read.csv("../../datasets/penguins.csv", stringsAsFactors = TRUE, na.strings = c("", "NA")))
d$size <- factor(cut(d$body_mass_g, c(0, 3500, 4000, 5000, 7000), labels = FALSE), ordered = TRUE)
d$w <- d$year - 2006
d$period <- factor(d$year)
d$bill <- (d$bill_length_mm - 44) / 5
ordinal <- ordinal::clm(size ~ species + sex * bill, data = d, weights = w)
polr <- MASS::polr(size ~ species + sex * bill, d, w, Hess = TRUE, control = list(reltol = 1e-16, maxit = 5000))
many <- nnet::multinom(island ~ period + sex * bill, d, w, Hess = TRUE, trace = FALSE, maxit = 5000, reltol = 1e-16)
columns <- function(x, names) unname(as.matrix(as.data.frame(x)[names]))
slopes <- function(m, variable, ...) {
  s <- as.data.frame(avg_slopes(m, variables = variable, wts = FALSE, numderiv = "richardson", ...))
  columns(if ("sex" %in% names(s)) s[order(s$sex, s$group), ] else s, c("estimate", "std.error"))
}
# With every other factor in `by`, nothing is averaged, so the scale of the average plays no part.
cells <- emmeans(many, ~ period | island * sex, mode = "prob", at = list(bill = 0.5), df = Inf)
jsonlite::write_json(list(
  ordinal_means = columns(emmeans(ordinal, ~ size * species * sex, mode = "prob"), c("prob", "SE")),
  latent_means = columns(emmeans(ordinal, ~ species, mode = "latent"), c("emmean", "SE")),
  latent_pairs = columns(pairs(emmeans(ordinal, ~ species, mode = "latent")), c("estimate", "SE", "p.value")),
  ordinal_slopes = slopes(polr, "bill"),
  ordinal_differences = slopes(polr, "sex"),
  many_means = columns(emmeans(many, ~ island * period * sex, mode = "prob"), c("prob", "SE")),
  many_pairs = columns(summary(pairs(cells), df = Inf), c("estimate", "SE", "p.value")),
  many_slopes = slopes(many, "bill", by = c("group", "sex"))
), "class_means.json", digits = 10)
