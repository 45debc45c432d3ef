# Run from this folder: Rscript loess.R
read <- function(name) read.csv(sprintf("../../datasets/%s.csv", name))
spaced <- function(values) values[round(seq(1, length(values), length.out = 15))]

case <- function(data, formula, span = 0.75, degree = 2, surface = "direct", family = "gaussian", weights = NULL) {
  d <- read(data)
  d <- d[complete.cases(d[c(all.vars(as.formula(formula)), weights)]), ]
  m <- do.call(loess, list(as.formula(formula), d, weights = if (!is.null(weights)) d[[weights]], span = span,
                           degree = degree, family = family, surface = surface, statistics = "exact"))
  # Points between pairs of rows, so that they are new and inside the range of the data.
  x <- d[all.vars(as.formula(formula))[-1]]
  rows <- spaced(seq_len(nrow(d)))
  new <- 0.63 * x[rows, , drop = FALSE] + 0.37 * x[rows[c(7:15, 1:6)], , drop = FALSE]
  options <- list(span = span, degree = degree, surface = surface, family = family)
  options$weights <- weights
  list(data = data, formula = formula, options = options, rows = rows - 1, fitted = unname(fitted(m))[rows],
       edf = m$trace.hat, df_residual = m$one.delta, sigma = m$s, new = as.list(new),
       predicted = unname(predict(m, new)), se = unname(predict(m, new, se = TRUE)$se.fit))
}

models <- list(
  list("cars", "dist ~ speed"),
  list("cars", "dist ~ speed", span = 0.7, degree = 1),
  list("cars", "dist ~ speed", span = 2),
  list("mcycle", "accel ~ times", span = 0.15),
  list("faithful", "eruptions ~ waiting", span = 0.3, degree = 0),
  list("mtcars", "mpg ~ wt", weights = "hp"),
  list("mtcars", "mpg ~ wt + hp", span = 1.3, degree = 1),
  list("airquality", "Ozone ~ Wind + Temp", span = 0.4),
  list("penguins", "body_mass_g ~ bill_length_mm + flipper_length_mm", span = 0.2, degree = 1, weights = "bill_depth_mm"),
  list("airquality", "Ozone ~ Wind + Temp + Solar.R", span = 0.6),
  list("iris", "Sepal.Length ~ Sepal.Width + Petal.Length + Petal.Width", span = 0.5, degree = 1),
  list("mtcars", "mpg ~ wt + hp + qsec + drat", span = 0.9, degree = 1)
)
each <- function(models, ...) lapply(models, function(model) do.call(case, c(model, list(...))))
cases <- list(
  direct = each(models),
  interpolate = each(models, surface = "interpolate"),
  robust = c(each(models[c(1, 4, 6, 8)], family = "symmetric"),
             each(models[c(1, 8)], family = "symmetric", surface = "interpolate"))
)
jsonlite::write_json(cases, "loess.json", auto_unbox = TRUE, digits = I(11))
