# mgcv's model matrices and penalties for each kind of smooth. Run from this folder.
library(mgcv)
set.seed(1)
n <- 150
d <- data.frame(x = round(rexp(n), 3), z = round(runif(n), 3), w = round(rnorm(n), 3),
                month = sample(12, n, TRUE), g = factor(sample(letters[1:3], n, TRUE)),
                h = factor(sample(LETTERS[1:2], n, TRUE)), y = round(rnorm(n), 3))
new <- transform(d[1:4, ], x = c(-1, 0.3, 2, 9), z = c(0.5, -0.2, 1.3, 0.1), month = c(-3, 4.5, 12.2, 30))
case <- function(terms, knots = NULL) {
  setup <- gam(as.formula(paste("y ~", terms)), data = d, knots = knots, fit = FALSE)
  smooths <- lapply(setup$smooth, function(s) list(
    name = s$label, null_dim = s$null.space.dim, width = s$last.para - s$first.para + 1,
    rows = rbind(setup$X[1:2, s$first.para:s$last.para, drop = FALSE], PredictMat(s, new)),
    diagonals = lapply(s$S, function(S) I(diag(S))),
    forms = lapply(s$S, function(S) { X <- PredictMat(s, new); X %*% S %*% t(X) })))
  list(terms = terms, knots = knots, smooths = smooths)
}
cases <- list(
  case("s(x)"), case("s(z, k=25)"), case("s(month, k=12)"), case("s(x, k=3)"), case("s(x, z)"),
  case("s(x, z, w, k=20)"), case("s(x, z, w, month, k=24)"), case("s(x, k=5)", list(x = c(0, 0.5, 1, 2, 3, 4, 6))),
  case("s(x, bs='cr')"), case("s(x, bs='cr', k=4)", list(x = c(0.1, 1, 2, 3))),
  case("s(month, bs='cc')"), case("s(month, bs='cc', k=6)", list(month = c(0.5, 12.5))),
  case("s(month, bs='cc', k=4)", list(month = c(0, 2, 5, 10))),
  case("s(g, bs='re') + s(g, x, bs='re') + s(g, h, bs='re')"),
  case("g + s(x, by=g, k=5)"), case("s(x, by=ordered(g), k=5)"), case("s(x, by=w, k=5)"), case("s(x, k=5, fx=TRUE)"),
  case("te(x, z)"), case("te(x, month, bs=c('tp', 'cc'), k=c(4, 5))"), case("te(x, z, w, k=3)"),
  case("te(x, z, k=3, by=w)"), case("ti(x) + ti(z) + ti(x, z)"), case("ti(x, month, bs=c('tp', 'cc'), k=4)"),
  case("s(x) + s(z) + te(x, z)"), case("s(x, z, k=12) + s(x, k=5)"), case("te(x, z, k=4) + te(x, w, k=4)"),
  case("h + s(x, by=h, bs='cr', k=4) + te(x, z, by=h, k=4)"))
writeLines(jsonlite::toJSON(list(data = d, new = new, cases = cases), dataframe = "columns", auto_unbox = TRUE,
                            digits = I(9), null = "null"), "gam_bases.json")
