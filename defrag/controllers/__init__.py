"""Room that no gang is moved for: headroom, and nodes that an autoscaler adds."""
