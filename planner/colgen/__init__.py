"""Column generation over per-node patterns proves lower bounds and chooses victims on large clusters."""
