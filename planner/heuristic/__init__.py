"""The heuristics find plans quickly, and prove nothing about them."""
