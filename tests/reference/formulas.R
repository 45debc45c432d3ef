# Model matrices from R, for chosen formulas and for random ones. Run from this folder: Rscript formulas.R
suppressMessages(library(splines))
invisible(Sys.setlocale("LC_ALL", "C.UTF-8"))
icuSetCollate(locale = "en_US")
set.seed(1)

columns <- function(n, gaps) {
  pick <- function(values) sample(rep_len(values, n))
  d <- data.frame(
    y = round(rnorm(n), 2), x = round(runif(n, 1, 9), 2), z = round(rnorm(n), 2), `body mass` = round(rexp(n), 2),
    n.obs = pick(1:7), tied = pick(c(0, 0, 0, 0, 1, 2, 3, 3, 3, 5, 8)), capped = pick(c(1, 2, 3, 4, 6, 9, 9, 9, 9)),
    g = pick(c("b", "A", "c")), h = pick(c("u", "v")), flag = pick(c(TRUE, FALSE)),
    f = factor(pick(c("q", "p", "r")), c("r", "unused", "p", "q")),
    dose = ordered(pick(c("low", "mid", "high")), c("low", "mid", "high")),
    check.names = FALSE
  )
  if (gaps) { d$z[3] <- NA; d$g[7] <- NA; d$flag[11] <- NA; d$y[13] <- NA }
  d
}
d <- columns(48, TRUE)
new <- columns(6, FALSE)
new$x <- c(-2, 0.5, 3, 5, 9.5, 14)

# Two weighted sums of each column stand for the matrix, which would take megabytes.
digest <- function(m) as.vector(crossprod(cbind(sin(seq_len(nrow(m))), sqrt(seq_len(nrow(m)))), m))

case <- function(text, predict = FALSE) suppressWarnings({
  frame <- model.frame(as.formula(text), d, drop.unused.levels = TRUE)
  m <- model.matrix(terms(frame), frame)
  out <- list(formula = text, names = I(colnames(m)), rows = nrow(m), digest = digest(m))
  if (predict) out$new <- digest(model.matrix(terms(frame), model.frame(terms(frame), new)))
  out
})

bases <- c(
  "poly(x, 1)", "poly(x, 6)", "poly(x, 3, raw = T)", "poly(x, deg = 2)", "poly(x, n.obs, degree = 3)",
  "poly(x, n.obs, capped, degree = 2, raw = TRUE)", "poly(n.obs, 6)", "scale(x)", "scale(x, scale = FALSE)",
  "scale(x, center = FALSE)", "scale(x, center = 2, scale = 3)",
  "ns(x)", "ns(x, 2)", "ns(x, df = 5)", "ns(x, knots = c(3, 6))", "ns(x, knots = 3:5)", "ns(x, 4, intercept = TRUE)",
  "ns(x, df = 3, Boundary.knots = c(2, 8))", "ns(x, knots = c(4, 4, 6))", "ns(z, 3)", "ns(tied, 5)", "ns(capped, 4)",
  "ns(tied, 8)", "ns(x, knots = quantile(x, c(0.1, 0.9)))", "splines::ns(x, 3)",
  "bs(x)", "bs(x, df = 7)", "bs(x, knots = c(6, 3), degree = 1)", "bs(x, 5, degree = 2, intercept = TRUE)",
  "bs(x, df = 5, Boundary.knots = c(2, 8))", "bs(x, knots = c(4, 4, 4, 6))", "bs(x, knots = seq(2, 8, by = 2))",
  "bs(z, 5)", "bs(tied, 6)", "bs(tied, 10)", "bs(capped, 7)", "bs(x, degree = 5)"
)
others <- c(
  ".", ". - g - z", "1", "-1 + g", "0 + flag + g", "x - 1 + 1", "g/x", "g/h/x", "(g + h)/x", "x %in% g", "g + h %in% g",
  "(x + z) %in% (g + h)", "(x + g + h)^3", "(x + g + h)^2 - x:g", "g * h - g", "g:h", "0 + g:h", "0 + x + x:g", "h:g + g + h",
  "x * (1 + g)", "g^2", "x + x", "-x + z", "+x", "x +\n  z # a remark\n", "x:y", "`body mass` * g", "`x` + log(`body mass`)",
  "x > 5", "(x > 5) * z", "!flag", "I(!x > 5 | flag)", "I(z > 0 & flag)", "I(g == \"b\")", "I(g != \"b\")", "I(g < \"b\")",
  "I(dose >= \"mid\")", "I(g %in% c(\"b\", \"c\"))", "I(n.obs %in% 2:4)", "I(f == \"p\")", "I(flag == TRUE)", "I(flag * x)",
  "I(-x^2)", "I(2^-x)", "I(2^z^2)", "I(-n.obs%%3)", "I(x%/%2 * 3)", "I(x - z - 1)", "I(z/2/x)", "I(z^0)", "is.na(z)",
  "log(x, 2)", "log(x, base = 10)", "log(z + 0.005)", "sqrt(z)", "log1p(x) + exp(z) + abs(z) + cos(x) + tan(x) + log2(x)",
  "floor(x) + ceiling(z) + sign(z) + atan(x)", "round(x)", "round(x, 1)", "round(z * 100, -1)", "pmin(x, 5, n.obs)",
  "pmax(z, 0, na.rm = TRUE)", "ifelse(flag, x, z)", "ifelse(x > 5, \"hi\", ifelse(z > 0, \"Mid\", \"lo\"))",
  "ifelse(x > 5, TRUE, flag)", "ifelse(x > 8, NA, x)", "I(x - mean(x))", "I((x - min(x))/(max(x) - min(x)))",
  "I((z - median(z, na.rm = TRUE))/sd(z, na.rm = TRUE))", "I(x/var(x))", "I(x > quantile(x, 0.3))",
  "factor(n.obs)", "as.factor(tied)", "factor(tied/3)", "factor(tied * 1e+05)", "factor(tied/10000)", "factor(flag)", "factor(f)",
  "factor(dose)", "factor(dose, ordered = FALSE)", "ordered(n.obs)", "as.ordered(g)", "factor(g, levels = c(\"c\", \"b\"))",
  "factor(n.obs, levels = 1:3, labels = c(\"i\", \"ii\", \"iii\"))", "factor(h, labels = c(\"U\", \"V\"))",
  "factor(g, labels = c(\"k\", \"j\", \"k\"))", "factor(g, labels = \"L\")", "relevel(f, \"q\")", "relevel(f, ref = 3)",
  "relevel(factor(tied), ref = \"3\")", "relevel(factor(tied), ref = 3)", "interaction(g, h)", "interaction(h, flag, sep = \"_\")",
  "as.numeric(f)", "as.numeric(dose)", "as.numeric(flag)", "as.integer(x)", "as.numeric(factor(g))", "as.character(n.obs)",
  "as.numeric(as.character(tied))", "cut(x, 3)", "cut(z, 4, right = FALSE)", "cut(x * 1000, 3)", "cut(x, 3, dig.lab = 5)",
  "cut(x, breaks = c(-Inf, 3, 6, Inf))", "cut(n.obs, c(1, 3, 7))", "cut(n.obs, c(1, 3, 7), include.lowest = TRUE)",
  "cut(n.obs, c(1, 3, 7), right = FALSE, include.lowest = TRUE)", "cut(x, c(0, 5, 10), labels = c(\"lo\", \"hi\"))",
  "cut(x, 3, labels = FALSE)", "cut(x, 3, ordered_result = TRUE)", "cut(x + 1000, 3)", "cut(x, quantile(x), include.lowest = TRUE, dig.lab = 6)",
  "C(factor(f), contr.sum)", "C(factor(f), helmert)", "I(x/sum(x))", "C(factor(f), contr.poly)", "C(dose, contr.treatment)", "x + offset(z)",
  "poly(x, 2) * g", "poly(x, 2):ns(n.obs, 2)", "dose * x", "0 + dose", "dose:g", "I(scale(x)^2)", "scale(poly(x, 2))"
)
chosen <- c(
  lapply(paste("y ~", bases), case, predict = TRUE), lapply(paste("y ~", others), case),
  lapply(c("log(x) ~ .", "y - z ~ .", "~ g + x"), case)
)

numeric_pool <- c("x", "z", "n.obs", "`body mass`", "log(x)", "I(x^2)", "poly(x, 2)", "ns(z, 2)", "scale(z)")
factor_pool <- c("g", "h", "f", "dose", "flag", "I(x > 5)", "cut(x, 2)")
random_side <- function(size) {
  if (size == 1) return(sample(c(numeric_pool, factor_pool), 1))
  k <- sample(size - 1, 1)
  operator <- sample(c(" + ", " * ", ":", "/", " %in% ", " - ", "^"), 1, prob = c(8, 4, 3, 1, 1, 1, 1))
  if (operator == "^") return(sprintf("(%s + %s)^2", random_side(k), random_side(size - k)))
  sprintf(sample(c("%s%s%s", "(%s%s%s)"), 1), random_side(k), operator, random_side(size - k))
}

# TRUE where R gives a factor contrasts only because of an earlier term with other numeric variables.
loses_columns <- function(text) {
  coded <- attr(terms(as.formula(text)), "factors")
  is_number <- rownames(coded) %in% numeric_pool
  for (j in seq_len(ncol(coded))) for (i in which(coded[, j] == 1 & rownames(coded) %in% factor_pool)) {
    rest <- replace(coded[, j] > 0, i, FALSE)
    covers <- function(k) all(coded[rest, k] > 0) && all((coded[is_number, k] > 0) == rest[is_number])
    if (any(rest) && !any(vapply(seq_len(j - 1), covers, TRUE))) return(TRUE)
  }
  FALSE
}

random <- list()
while (length(random) < 600) {
  text <- paste0("y ~ ", random_side(sample(2:5, 1)), sample(c("", " - 1", " + 0"), 1, prob = c(6, 1, 1)))
  if (text %in% names(random) || !length(labels(terms(as.formula(text))))) next
  made <- case(text)
  if (length(made$names) <= 24) random[[text]] <- c(made, departs = loses_columns(text))
}

updates <- lapply(list(
  c("y ~ x", ". ~ . + z"), c("y ~ x * g", ". ~ . - x:g"), c("y ~ x + z", "log(.) ~ ."), c("y ~ x + z", "~ . * g"),
  c("y ~ x + z", ". ~ .^2"), c("y ~ x + z", ". ~ . - 1"), c("y ~ 0 + x", ". ~ . + z"), c("y ~ 0 + x", ". ~ . + 1"),
  c("y ~ x", ". ~ . - x"), c("y ~ x", "z ~ g"), c("y ~ x + offset(z)", ". ~ . + g"), c("y - z ~ x", ".^2 ~ ."),
  c("y ~ `body mass` + I(x^2)", ". ~ g + ."), c("y ~ x", ". ~ . - z")
), function(pair) list(old = pair[1], change = pair[2], new = deparse(update(as.formula(pair[1]), as.formula(pair[2])))))

words <- c("b", "B", "a", "A", "ab", "a b", "a-b", "a_b", "a.b", "Ab", "aB", "\u00e9", "e", "E", "\u00c9", "\u00e8", "ez", "\u00e9a",
           "f", "10", "9", "1a", "<5", ">5", "5+", "(x)", "$1", "#1", " z", "\u00f8l", "ol", "om", "\u00df", "st", "sr", "\u00f1", "nz",
           "\u00c5s", "\u00e4s", "\u03b1", "\u0416", "z", "", "\u00e6", "af", "ad")
numbers <- c(0, 1, -2.5, 1e5, 120000, 1e6, 123456, 1e-4, 0.001, 1 / 3, 0.1 + 0.2, 1e-20, 1.5e10, 1234567890123)

writeLines(jsonlite::toJSON(
  list(data = d, new = new, chosen = chosen, random = unname(random), updates = updates,
       sorted = sort(words), numbers = list(values = sprintf("%.17g", numbers), labels = as.character(numbers))),
  dataframe = "columns", auto_unbox = TRUE, digits = I(10), na = "null"
), "formulas.json", useBytes = TRUE)
