"""Room that evicting single pods cannot open: jobs that shrink, and gangs that are suspended whole."""
