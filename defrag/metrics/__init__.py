"""What the daemon tells Prometheus: of its own work, and of the cluster as its watches see it."""
