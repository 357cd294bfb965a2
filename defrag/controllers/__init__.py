"""Each controller brings one thing in line with the cluster: plans, headroom, nodes, jobs or marks."""
