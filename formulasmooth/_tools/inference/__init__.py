"""Tests of terms and hypotheses, and the selection of terms."""
