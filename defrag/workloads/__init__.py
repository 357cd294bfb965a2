"""Each framework's adapter says which gang a pod is in, what it needs, and what an eviction does."""
