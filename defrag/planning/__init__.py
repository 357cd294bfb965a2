"""From a snapshot to a decision: who is blocked, who may move, where to, and the reason for every "no"."""
