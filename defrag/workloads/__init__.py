"""One small adapter for each framework: which gang a pod is in, what it needs, and what an eviction does."""
