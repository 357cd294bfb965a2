"""Defines the `defrag` command, its options, and how results are shown."""
