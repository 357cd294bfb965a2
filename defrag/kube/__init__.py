"""Reads API objects, live or from files, into a frozen snapshot. No other layer talks to the API server."""
