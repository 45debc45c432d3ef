# Inference for classifiers, and bandwidth rules. Run from this folder: Rscript class_inference.R
read <- function(name) read.csv(sprintf("../../datasets/%s.csv", name), stringsAsFactors = TRUE, na.strings = c("", "NA"))
d <- na.omit(read("penguins"))
d$size <- cut(d$body_mass_g, c(0, 3500, 4000, 5000, 7000), labels = FALSE)
d$w <- d$year - 2006
plain <- function(x) unname(as.matrix(x))

many <- function(f) do.call(nnet::multinom, list(f, d, weights = d$w, Hess = TRUE, trace = FALSE, maxit = 5000, reltol = 1e-16))
in_order <- function(f) do.call(MASS::polr, list(f, d, weights = d$w, Hess = TRUE, control = list(reltol = 1e-16, maxit = 5000)))
case <- function(fit, method, text, estimate) {
  m <- fit(as.formula(text)); small <- fit(update(as.formula(text), . ~ sex))
  list(method = method, formula = text, estimate = unname(estimate(m)), error = unname(sqrt(diag(vcov(m)))),
       deviance = deviance(m), aic = AIC(m), probabilities = plain(predict(m, d[1:3, ], type = "probs")),
       pair = unlist(anova(small, m)[2, c(2, 5, 6)], use.names = FALSE))
}
discriminant <- function(text, ...) {
  m <- MASS::lda(as.formula(text), d, ...)
  list(formula = text, prior = unname(m$prior), scaling = plain(m$scaling), means = plain(m$means),
       scores = plain(predict(m, d[1:4, ])$x), shares = I(m$svd^2 / sum(m$svd^2)))
}
plug_in <- function(name, x, y) {
  rows <- na.omit(read(name)[c(x, y)])
  list(data = name, formula = paste(y, "~", x), bandwidth = KernSmooth::dpill(rows[[x]], rows[[y]]))
}
e <- read("faithful")$eruptions
jsonlite::write_json(list(
  fits = list(case(many, "logistic", "island ~ scale(bill_length_mm) * sex", function(m) c(t(coef(m)))),
              case(in_order, "ordinal", "factor(size) ~ scale(bill_length_mm) * sex", function(m) c(coef(m), m$zeta))),
  type2 = list(logistic = car::Anova(many(island ~ scale(bill_length_mm) * sex))[[1]],
               ordinal = car::Anova(in_order(factor(size) ~ scale(bill_length_mm) * sex))[[1]]),
  lda = list(discriminant("species ~ bill_length_mm + body_mass_g + sex"),
             discriminant("factor(size) ~ bill_length_mm + bill_depth_mm + flipper_length_mm", prior = 1:4 / 10),
             discriminant("sex ~ bill_depth_mm + body_mass_g")),
  dpill = list(plug_in("mcycle", "times", "accel"), plug_in("faithful", "eruptions", "waiting"), plug_in("cars", "speed", "dist"),
               plug_in("airquality", "Temp", "Ozone"), plug_in("penguins", "bill_length_mm", "body_mass_g"),
               plug_in("iris", "Sepal.Length", "Petal.Length"), plug_in("mtcars", "wt", "mpg")),
  nrd = bw.nrd(e), dpi = bw.SJ(e, nb = 1e6, method = "dpi")
), "class_inference.json", digits = I(12), auto_unbox = TRUE)
