# Bandwidth rules and density estimates. Run from this folder: Rscript density.R
columns <- list(faithful = "eruptions", cars = "dist", mtcars = "hp", airquality = "Ozone", mcycle = "accel")
rules <- lapply(names(columns), function(name) {
  x <- as.numeric(na.omit(read.csv(sprintf("../../datasets/%s.csv", name))[[columns[[name]]]]))
  curve <- density(x, kernel = "biweight", n = 2^15)
  some <- seq(2000, 30000, by = 4000)
  list(data = name, column = columns[[name]], nrd0 = bw.nrd0(x), sj = bw.SJ(x, nb = 1000000L, tol = 1e-9),
       at = curve$x[some], biweight = curve$y[some])
})
set.seed(1)
x <- c(rnorm(120), rnorm(80, 4, 0.5))
# Rounded values give the Sheather-Jones equation several roots.
rounded <- lapply(list(quakes$mag, ChickWeight$Time), function(x)
  list(values = sort(unique(x)), counts = as.vector(table(x)), sj = bw.SJ(x, nb = 1000000L, tol = 1e-9)))
out <- list(rules = rules, rounded = rounded, x = x, ucv = bw.ucv(x, nb = 100000L, tol = 1e-6))
writeLines(jsonlite::toJSON(out, digits = NA, auto_unbox = TRUE), "density.json")
