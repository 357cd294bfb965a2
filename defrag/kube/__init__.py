"""API objects, live or from files, as a frozen snapshot. The only layer that talks to the API server."""
