"""Carries plans out, with a pure step function and a reconciler that performs its effects."""
