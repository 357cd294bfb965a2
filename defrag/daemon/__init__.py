"""Runs cycles: once, or on a schedule."""
