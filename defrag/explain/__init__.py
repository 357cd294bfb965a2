"""Explains why a gang waits, what would start it, and whether a pod may move."""
