"""Counts how many GPUs are free, in what pieces, and where."""
