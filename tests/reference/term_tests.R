# Tests of terms for classifiers, mixed, additive and robust models. Run from this folder: Rscript term_tests.R
suppressMessages({library(lme4); library(mgcv); library(MASS); library(nnet)})
d <- na.omit(read.csv("../../datasets/penguins.csv", stringsAsFactors = TRUE, na.strings = c("", "NA")))
d <- transform(d, size = cut(body_mass_g, c(0, 3500, 4000, 5000, 7000), labels = FALSE), w = year - 2006,
               length = (bill_length_mm - 44) / 5, depth = (bill_depth_mm - 17) / 2,
               flipper = (flipper_length_mm - 200) / 14, mass = body_mass_g / 1000,
               noise = sin(seq_along(year)), site = paste(island, year))
plain <- function(x) unname(as.matrix(x))
path <- function(m, upper, ...) {
  steps <- stepAIC(m, list(upper = upper), trace = 0, ...)$anova
  list(step = as.character(steps$Step), aic = steps$AIC)
}

many <- function(f) do.call(multinom, list(f, d, weights = d$w, Hess = TRUE, trace = FALSE, maxit = 5000, reltol = 1e-16))
m <- many(island ~ length + depth + noise)
multinomial <- list(
  dropped = plain(car::Anova(m)), added = AIC(many(island ~ length + depth + noise + sex)),
  path = path(m, ~ . + sex + flipper),
  hypothesis = car::linearHypothesis(m, "Dream:depth = Torgersen:depth", coef. = setNames(c(t(coef(m))), rownames(vcov(m))))$Chisq[2])

m <- polr(factor(size) ~ length + depth + noise + island, d, weights = w, Hess = TRUE, control = list(reltol = 1e-16, maxit = 5000))
ordinal <- list(
  dropped = plain(drop1(m, test = "Chisq")), added = plain(add1(m, ~ . + sex + length:depth, test = "Chisq")),
  path = path(m, ~ . + sex, k = log(sum(d$w))), vif = plain(car::vif(m)),
  hypothesis = car::linearHypothesis(m, "islandDream = islandTorgersen")$Chisq[2],
  ratio = unlist(car::deltaMethod(m, "length / depth")[1:2], use.names = FALSE))

mixed <- function(m) {
  ml <- if (isREML(m)) refitML(m) else m
  larger <- lapply(c(. ~ . + flipper, . ~ . + length:depth), function(change) anova(ml, update(ml, change))[2, ])
  list(vif = plain(car::vif(m)), bic = BIC(ml), without_noise = BIC(update(ml, . ~ . - noise)),
       added = plain(do.call(rbind, larger)[c("Df", "AIC", "Chisq")]))
}
linear <- mixed(lmer(mass ~ length + depth + noise + species + (1 | site), d))
generalised <- mixed(glmer(sex ~ length + depth + noise + island + (1 | species), d, binomial,
                           control = glmerControl("bobyqa", tolPwrss = 1e-12)))

m <- gam(mass ~ sex + s(length, k = 5) + s(depth, k = 5), data = d)
smaller <- list(update(m, . ~ . - sex), update(m, . ~ . - s(length, k = 5)), update(m, . ~ . - s(depth, k = 5)))
additive <- t(sapply(smaller, function(each) c(unlist(anova(each, m, test = "F")[2, 3:5], use.names = FALSE), AIC(each))))

m <- rlm(mass ~ length * sex + island, d, acc = 1e-12, maxit = 500)
summed <- update(m, contrasts = list(sex = "contr.sum", island = "contr.sum"))
robust <- list(type2 = car::Anova(m)$F[1:4], type3 = car::Anova(summed, type = 3)$F[2:5], vif = plain(suppressMessages(car::vif(m))))

jsonlite::write_json(mget(c("multinomial", "ordinal", "linear", "generalised", "additive", "robust")),
                     "term_tests.json", digits = 12, auto_unbox = TRUE, na = "null")
