"""Names the labels, annotations and taints that we own."""

GROUP = "gpu-defrag.dev"

# Users set these on a pod, its owner or its namespace.
MOVE = f"{GROUP}/move"
COST = f"{GROUP}/cost"
OPT_IN = f"{GROUP}/opt-in"
NOTICE = f"{GROUP}/notice"
CHECKPOINT = f"{GROUP}/checkpoint"
ACCEPTS = f"{GROUP}/accepts"
DISPOSABLE_VOLUMES = f"{GROUP}/disposable-volumes"
READY_TO_MOVE = f"{GROUP}/ready-to-move"
ELASTIC = f"{GROUP}/elastic"
GANG = f"{GROUP}/gang"
GANG_SIZE = f"{GROUP}/gang-size"

# We set these.
ACTIVE = f"{GROUP}/active"
EVICT_AFTER = f"{GROUP}/evict-after"
NOTICE_FROM = f"{GROUP}/notice-from"
RESERVATION = f"{GROUP}/reservation"
RETRY = f"{GROUP}/retry"
SUSPENDED_BY = f"{GROUP}/suspended-by"
UNTRACKED_BY = f"{GROUP}/untracked-by"
DETACHED_BY = f"{GROUP}/detached-by"
DETACHED_FROM = f"{GROUP}/detached-from"
SHRUNK = f"{GROUP}/shrunk"
GROWTH = f"{GROUP}/growth"
WHY = f"{GROUP}/why"
# Cluster Autoscaler leaves taints with this prefix out of the templates that it copies from live nodes.
TAINT = "status-taint.cluster-autoscaler.kubernetes.io/defrag-reserved"
HINTS = tuple(f"status-taint.cluster-autoscaler.kubernetes.io/defrag-hint-{n}" for n in range(1, 25))
"""A node with three packing hints has the first three. A node cannot have one key twice."""

NAMESPACE = "defrag-system"
PLACEHOLDER = "placeholder"
"""This begins a placeholder's name, and is the value of its `GROWTH` label."""
PLACEHOLDER_CLASS = "gpu-defrag-placeholder"
