"""Factors of many levels in ``lm`` and ``glm``, which are eliminated and never given columns."""
