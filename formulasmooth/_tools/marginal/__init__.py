"""What a fit means: marginal means, their contrasts, and average slopes."""
