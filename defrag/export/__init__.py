"""The file of `defrag snapshot`."""
