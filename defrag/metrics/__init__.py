"""Tells Prometheus of the daemon's own work, and of the cluster as the cache shows it."""
