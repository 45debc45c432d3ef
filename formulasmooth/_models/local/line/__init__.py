"""Fast exact local fits in one predictor."""

# The rows of ``channels`` are sums at each distinct x: of w, of w**2 row_variance, then of w y per response.
WEIGHT, VAR_WEIGHT, RESPONSES = 0, 1, 2
# The rows of the results are the hat value per unit of weight, the variance, then the fit of each response.
HAT, VARIANCE = 0, 1
