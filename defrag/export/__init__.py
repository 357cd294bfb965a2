"""Writes the file of `defrag snapshot`."""
