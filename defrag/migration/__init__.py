"""Carries a plan out: a pure step function, and a thin runner for its effects."""
