# The tools on fits with several parts: glmmTMB with emmeans, marginaleffects, car, sandwich and its profiles.
suppressMessages({library(glmmTMB); library(emmeans); library(marginaleffects); library(jsonlite)})
emm_options(msg.interaction = FALSE)
set.seed(26)

n <- 300
d <- data.frame(x = round(runif(n), 2), z = round(rnorm(n), 2), e = round(runif(n, 1, 3), 1),
                f = sample(c("a", "b", "c"), n, TRUE, 3:5), h = sample(c("p", "q"), n, TRUE), site = sample(20, n, TRUE))
eta <- with(d, x + 0.4 * (f == "b") - 0.3 * (h == "q") + rnorm(20, 0, 0.4)[site])
d$count <- with(d, rnbinom(n, exp(0.7 + z / 2), mu = e * exp(0.7 + eta)) * rbinom(n, 1, plogis(1 - z - 0.7 * (f == "c"))))
d$share <- round(rbeta(n, 9 * plogis(eta - 0.5), 9 * plogis(0.5 - eta)), 4)
data <- d
d$f <- factor(d$f); d$h <- factor(d$h)
tight <- glmmTMBControl(optCtrl = list(rel.tol = 1e-13, iter.max = 1e3, eval.max = 1e3), conv_check = "skip")
fit <- function(...) suppressWarnings(do.call(glmmTMB, list(..., data = d, control = tight)))
two <- function(table, names) unname(as.matrix(as.data.frame(table)[names]))

inflated <- fit(count ~ x + f * h + offset(log(e)), zi = ~ z + f, disp = ~z, family = nbinom2)
hurdle <- fit(count ~ x + f, zi = ~ z + x, family = truncated_poisson)
beta <- fit(share ~ x + f, family = beta_family)
mixed <- fit(count ~ x + f + (1 | site), zi = ~z, family = poisson)
slopes_of <- function(model, type) {
  table <- suppressWarnings(avg_slopes(model, variables = c("x", "z", "f"), type = type, numderiv = "richardson"))
  two(table[order(match(table$term, c("x", "z", "f"))), ], c("estimate", "std.error"))
}
ratios <- function(model) two(pairs(emmeans(model, "f", type = "response")), c("ratio", "SE"))
part <- function(component) {
  table <- as.data.frame(emmeans(inflated, "f", component = component, offset = 0))
  two(table, c("emmean", "SE"))
}
wald <- function(component) car::Anova(inflated, component = component)$Chisq
deletions <- drop1(inflated, ~ x + f:h, test = "Chisq")

write_json(list(
  data = as.list(data),
  link_means = part("cond"), zero_means = part("zi"), mixed_ratios = ratios(mixed),
  beta_means = two(emmeans(beta, "f", type = "response"), c("response", "SE")),
  overall_slopes = slopes_of(inflated, "response"), hurdle_slopes = slopes_of(hurdle, "response"),
  wald = c(wald("cond"), wald("zi")), deletions = deletions$LRT[-1],
  profile = unname(confint(beta, method = "uniroot", parm = "beta_")[, 1:2]),
  clustered = unname(sqrt(diag(sandwich::vcovHC(mixed)))[1:4])
), "joint_tools.json", digits = I(10), auto_unbox = TRUE)
