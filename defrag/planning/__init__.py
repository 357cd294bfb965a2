"""Decides from a snapshot who is blocked, who moves and where to, and gives a reason for every "no"."""
