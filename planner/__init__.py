"""Finds the fewest evictions that make room for a gang. Pure: a `Problem` in, a `Plan` out."""
