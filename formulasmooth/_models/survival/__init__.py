"""Times to events: Kaplan-Meier curves, Cox and parametric models, and matched sets."""
