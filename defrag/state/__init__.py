"""Holds the facts of a cluster, the plans in flight, and who waits for room."""
