"""Says which pods may be stopped, in which way, on what terms and at what harm."""
