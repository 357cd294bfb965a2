"""Gathers the strings that we interpret. An export drops other annotations, and can rename all else."""

import re

from defrag import keys
from defrag.capacity.topology import WELL_KNOWN
from defrag.disruption import local_data, pod_security
from defrag.disruption.marks import Concession
from defrag.disruption.methods.surge import DELETION_COST
from defrag.kube import dra
from defrag.kube.nodes import HOSTNAME
from defrag.kube.pods import PodSpec
from defrag.kube.security import Sysctl
from defrag.kube.storage import CLASS_ANNOTATION, DEFAULT_CLASS_ANNOTATIONS, CsiDriver
from defrag.migration.record import KINDS
from defrag.migration.reservation import ReservationMark
from defrag.planning.scale_ups import CONSUMES
from defrag.reasons import Reason
from defrag.scheduling import hardware, new_volumes, node_rules, schedulers, sharing, volumes
from defrag.scheduling.dra import claims, drivers
from defrag.workloads import registry
from defrag.workloads.kueue.objects import GROUP as KUEUE
from defrag.workloads.vocabulary import Vocabulary, as_key, as_resource, as_term

SETTING = re.compile(
    r"[+-]?[0-9]+|([0-9.]+ *(ms|[smhd]) *)+|[0-9-]{10}T[0-9:]{8}Z|(?i:true|false|t)"
    r"|never|allow|restart|none|on-completion|non-preemptible"
    rf"|(({'|'.join(Concession)})[ ,]*)+"
)
"""A setting is a number, a duration, a time or a switch."""

NAMING_A_CONTAINER = re.compile(
    r"(container\.(?:apparmor\.security\.beta|seccomp\.security\.alpha)\.kubernetes\.io/"
    r"|nvidia\.com/container\.(?=.+\.gpu-memory\.(?:request|limit)$))"
    r"(.+?)(\.gpu-memory\.(?:request|limit)|)"
)
"""These keys have a container's name as their second group."""
PROFILE_KEYS = ("container.apparmor.", "container.seccomp.", "seccomp.security.")
"""The values under keys that start so are profiles, such as `runtime/default` or `localhost/NAME`."""

VOLUME_LISTS = (keys.DISPOSABLE_VOLUMES, local_data.SAFE_VOLUMES)
"""The values under these keys are names of volumes, with commas between them."""

GROUPS = {*(kind.KIND.group for kind in KINDS), *registry.VOCABULARY.groups}
QUEUE_GATES = f"{KUEUE}/"
RESOURCE = re.compile(
    r"cpu|memory|pods|count/pods|ephemeral-storage|hugepages-[0-9]+[KMG]i|aliyun\.com/gpu-mem.*"
    r"|nvidia\.com/gpu(mem|cores|\.shared).*|volcano\.sh/v?gpu-.*|koordinator\.sh/gpu.*|count/resourceclaims\.resource\.k8s\.io"
)
"""These resources are kept, besides the default GPU resources."""

DRIVERS = {*drivers.NETWORK_DRIVERS, "gpu.nvidia.com", "gpu.amd.com"}
DEVICE_TYPE = re.compile(
    r"gpu|amdgpu|mig|vfio|channel|daemon|device|([0-9]c\.)?[0-9]g\.[0-9]+gb([+.-](me|gfx|all))*"
)
CLASS_RESOURCES, CLASS_QUOTAS = "deviceclass.resource.kubernetes.io", f".deviceclass.{dra.GROUP}/devices"
"""A DeviceClass has a resource in this domain, and an entry in quotas with this ending."""

_KUBERNETES = Vocabulary(
    keys=("metadata.name", "kubernetes.io/metadata.name", "node.kubernetes.io/unschedulable", HOSTNAME),
    terms=(
        *("Ready", "PodScheduled", "PodResizePending", "DisruptionTarget", "Succeeded", "Failed"),
        *("Unschedulable", "Infeasible", "DisruptionAllowed", "SyncFailed", "DaemonSet"),
        *(kind.KIND.name for kind in KINDS),
    ),
    namespaces=("kube-system",),
    enums=(
        *("access_modes", "effect", "medium", "node_affinity_policy", "node_taints_policy", "operator"),
        *("phase", "preemption_policy", "proc_mount", "protocol", "restart_policy", "scope_name", "scopes"),
        *("status", "time_added", "when_unsatisfiable"),
        *("min_available", "max_unavailable", "unhealthy_pod_eviction_policy"),
    ),
    label_fields=("labels", "match_labels", "node_selector", "selector"),
    fields={
        **dict.fromkeys(
            ("key", "topology_key", "match_label_keys", "mismatch_label_keys", "finalizers"), as_key
        ),
        **dict.fromkeys(("kind", "type", "reason", "add", "drop", (Sysctl, "name")), as_term),
        "requests": as_resource,
    },
)
_OURS = Vocabulary(
    keys=(keys.TAINT, *keys.HINTS),
    words={"app.kubernetes.io/name": "gpu-defrag"},
    documents={keys.RESERVATION: ReservationMark},
    terms=("Gang", "Headroom", *Reason),
    namespaces=(keys.NAMESPACE,),
    label_fields=("replacement_labels",),
)
_NODES = Vocabulary(
    keys=(
        *(*hardware.MODEL_KEYS, *hardware.MEMORY_LABELS, hardware.ARCHITECTURE, hardware.GKE_PARTITION),
        *(*sharing.FRACTION_ANNOTATIONS, *sharing.FRACTION_NODE_ANNOTATIONS, *schedulers.NUMA_ANNOTATIONS),
        *(*node_rules.REMOVAL_TAINTS, *node_rules.TAINT_OF_PRESSURE.values(), *volumes.ZONE_LABELS),
        *(label for labels in WELL_KNOWN for label in labels),
        *CONSUMES,
    ),
    settings=("cluster-autoscaler.kubernetes.io/scale-down-disabled",),
    words={node_rules.GKE_MAINTENANCE: "ONGOING"},
    terms=(*node_rules.TAINT_OF_PRESSURE, node_rules.AKS_EVENT),
)
_STORAGE = Vocabulary(
    keys=(CLASS_ANNOTATION, new_volumes.SELECTED_NODE, new_volumes.NO_PROVISIONER),
    settings=DEFAULT_CLASS_ANNOTATIONS,
    enums=("volume_binding_mode",),
    fields={(CsiDriver, "topology_keys"): as_key},
)
_DEVICES = Vocabulary(
    settings=(claims.ADMIN_ACCESS,),
    terms=("SchedulerError",),
    enums=("allocation_mode",),
    fields={
        "extended_resource_name": as_resource,
        (PodSpec, "devices"): as_resource,
        (dra.Consumer, "resource"): as_resource,
        (dra.DeviceConstraint, "requests"): lambda renamer, name: renamer.name(name),
    },
)
_ELIGIBILITY = Vocabulary(
    keys=(
        *("notebook-name", "hub.jupyter.org/username", "notebooks.kubeflow.org/workspace-name"),
        *("descheduler.alpha.kubernetes.io/prefer-no-eviction", "kueue.x-k8s.io/max-exec-time-seconds"),
        *("kubernetes.io/config.mirror", "seccomp.security.alpha.kubernetes.io/pod", *VOLUME_LISTS),
        DELETION_COST,
    ),
    settings=(
        *(local_data.SAFE_TO_EVICT, "scheduling.koordinator.sh/eviction-cost"),
        "scheduling.koordinator.sh/disable-preemptible",
        *("karpenter.sh/do-not-disrupt", "karpenter.sh/do-not-evict", "kai.scheduler/preemptibility"),
        *("volcano.sh/preemptable", "yunikorn.apache.org/allow-preemption"),
    ),
    words={
        pod_security.ENFORCE: "privileged|baseline|restricted",
        pod_security.ENFORCE_VERSION: r"latest|v1\.[0-9]+",
    },
    terms=(
        *("Notebook", "ALL", *pod_security.CAPABILITIES, *pod_security.SYSCTLS_SINCE),
        *(*pod_security.PROFILE_TYPES, *pod_security.SELINUX_TYPES),
    ),
)
KEPT = _KUBERNETES | _OURS | _NODES | _STORAGE | _DEVICES | _ELIGIBILITY | registry.VOCABULARY

NAMESPACES, TERMS = KEPT.namespaces, frozenset(KEPT.terms)
PHRASE = re.compile("|".join(KEPT.phrases))
_KEYS = KEPT.all_keys
_MEANINGFUL = dict.fromkeys(KEPT.settings, SETTING) | {k: re.compile(v) for k, v in KEPT.words.items()}


def is_read(key: str) -> bool:
    """True if we know this key of a label, an annotation, a taint or a finalizer."""
    return key in _KEYS or _is_ours(key) or _tells_sharing(key) or bool(NAMING_A_CONTAINER.fullmatch(key))


def is_meaningful(key: str, value: str) -> bool:
    """True if the value is more to us than a name."""
    if _tells_sharing(key):
        return value in sharing.STRATEGIES or bool(SETTING.fullmatch(value))
    pattern = SETTING if _is_ours(key) and key != keys.GANG else _MEANINGFUL.get(key)
    return bool(pattern and pattern.fullmatch(value))


def _is_ours(key: str) -> bool:
    return key.startswith(f"{keys.GROUP}/")


def _tells_sharing(key: str) -> bool:
    return key in sharing.GKE_LABELS or bool(sharing.NVIDIA_LABEL.fullmatch(key))
