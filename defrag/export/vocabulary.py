"""The strings that our code interprets. An export drops other annotations, and can rename all else."""

import re

from defrag import keys
from defrag.disruption import pod_security
from defrag.disruption.marks import Concession
from defrag.kube.nodes import HOSTNAME
from defrag.migration.record import KINDS
from defrag.planning.scale_ups import CONSUMES
from defrag.reasons import Reason
from defrag.scheduling import hardware
from defrag.workloads.kueue.objects import GROUP as KUEUE

KUBEFLOW_ROLE = "training.kubeflow.org/replica-type"
KAI_SUBGROUP = "kai.scheduler/subgroup-name"
TASK_GROUPS = "yunikorn.apache.org/task-groups"
GANG_GROUPS = "gang.scheduling.koordinator.sh/groups"
GANG_TOPOLOGY = "gang.scheduling.koordinator.sh/network-topology-spec"

SETTING = re.compile(
    r"[+-]?[0-9]+|([0-9.]+ *(ms|[smhd]) *)+|[0-9-]{10}T[0-9:]{8}Z|(?i:true|false|t)"
    r"|never|allow|restart|none|on-completion|non-preemptible"
    rf"|(({'|'.join(Concession)})[ ,]*)+"
)
"""A number, a duration, a time or a switch."""

_SETTING_KEYS = """
    batch.kubernetes.io/job-completion-index batch.kubernetes.io/job-index-failure-count
    cluster-autoscaler.kubernetes.io/safe-to-evict cluster-autoscaler.kubernetes.io/scale-down-disabled
    karpenter.sh/do-not-disrupt karpenter.sh/do-not-evict kai.scheduler/preemptibility
    gang.scheduling.koordinator.sh/min-available scheduling.koordinator.sh/eviction-cost
    pod-group.scheduling.sigs.k8s.io/min-available kueue.x-k8s.io/pod-group-total-count
    leaderworkerset.sigs.k8s.io/group-index leaderworkerset.sigs.k8s.io/worker-index
    leaderworkerset.sigs.k8s.io/size training.kubeflow.org/replica-index
    nvidia.com/gpu.replicas nvidia.com/gpu.sharing-strategy volcano.sh/preemptable volcano.sh/task-index
    yunikorn.apache.org/allow-preemption yunikorn.apache.org/placeholder
    internal.yunikorn.apache.org/placeholder
    kueue.x-k8s.io/elastic-job kueue.x-k8s.io/job-min-parallelism
    scheduling.koordinator.sh/reservation-ignored
    cloud.google.com/gke-gpu-sharing-strategy cloud.google.com/gke-max-shared-clients-per-gpu
"""
_ROLES = re.compile("head|worker|launcher")
_MEANINGFUL = {
    **dict.fromkeys(_SETTING_KEYS.split(), SETTING),
    **dict.fromkeys((KUBEFLOW_ROLE, "training.kubeflow.org/job-role", "ray.io/node-type"), _ROLES),
    KAI_SUBGROUP: re.compile("default"),
    "app.kubernetes.io/name": re.compile("gpu-defrag"),
    "app.kubernetes.io/created-by": re.compile("koord-descheduler"),
    "cloud.google.com/active-node-maintenance": re.compile("ONGOING"),
    pod_security.ENFORCE: re.compile("privileged|baseline|restricted"),
    pod_security.ENFORCE_VERSION: re.compile(r"latest|v1\.[0-9]+"),
}

NAMING_A_CONTAINER = re.compile(
    r"(container\.(?:apparmor\.security\.beta|seccomp\.security\.alpha)\.kubernetes\.io/"
    r"|nvidia\.com/container\.(?=.+\.gpu-memory\.(?:request|limit)$))"
    r"(.+?)(\.gpu-memory\.(?:request|limit)|)"
)
"""These keys have a container's name as their second group."""
PROFILE_KEYS = ("container.apparmor.", "container.seccomp.", "seccomp.security.")
"""The values under keys that start so are profiles, such as `runtime/default` or `localhost/NAME`."""

NAMING_A_LABEL = (
    "alpha.jobset.sigs.k8s.io/exclusive-topology",
    "leaderworkerset.sigs.k8s.io/exclusive-topology",
    "leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology",
)

# Their values are names, or are not looked at.
_OTHER_KEYS = """
    metadata.name kubernetes.io/metadata.name kubernetes.io/config.mirror statefulset.kubernetes.io/pod-name
    batch.kubernetes.io/job-name batch.kubernetes.io/job-tracking
    topology.kubernetes.io/zone topology.kubernetes.io/region
    failure-domain.beta.kubernetes.io/zone failure-domain.beta.kubernetes.io/region
    cloud.google.com/gce-topology-block cloud.google.com/gce-topology-subblock nvidia.com/gpu.clique
    topology.k8s.aws/network-node-layer-1 topology.k8s.aws/network-node-layer-2
    topology.k8s.aws/network-node-layer-3 topology.k8s.aws/network-node-layer-4
    ToBeDeletedByClusterAutoscaler DeletionCandidateOfClusterAutoscaler node.kubernetes.io/unschedulable
    karpenter.sh/disrupted karpenter.sh/disruption descheduler.alpha.kubernetes.io/prefer-no-eviction
    notebook-name hub.jupyter.org/username notebooks.kubeflow.org/workspace-name
    gpu-fraction gpu-memory hami.io/vgpu-devices-allocated hami.io/node-nvidia-register
    volcano.sh/vgpu-ids-new volcano.sh/node-vgpu-register volcano.sh/numa-topology-policy volcano.sh/task-spec
    scheduling.k8s.io/group-name scheduling.x-k8s.io/pod-group pod-group-name ray.io/group
    pod-group.scheduling.sigs.k8s.io pod-group.scheduling.sigs.k8s.io/name gang.scheduling.koordinator.sh/name
    scheduling.koordinator.sh/numa-topology-spec scheduling.koordinator.sh/resource-spec
    scheduling.koordinator.sh/reservation-affinity
    jobset.sigs.k8s.io/jobset-name jobset.sigs.k8s.io/job-key alpha.jobset.sigs.k8s.io/node-selector
    alpha.jobset.sigs.k8s.io/namespaced-job alpha.jobset.sigs.k8s.io/no-schedule
    leaderworkerset.sigs.k8s.io/name
    kueue.x-k8s.io/workload kueue.x-k8s.io/pod-group-name kueue.x-k8s.io/podset kueue.x-k8s.io/role-hash
    kueue.x-k8s.io/workload-slice-replacement-for kueue.x-k8s.io/admission kueue.x-k8s.io/topology
    kueue.x-k8s.io/managed kueue.x-k8s.io/queue-name
    yunikorn.apache.org/app-id yunikorn.apache.org/task-group-name applicationId spark-app-selector
    controller-revision-hash deployment.kubernetes.io/revision kueue.x-k8s.io/max-exec-time-seconds
    seccomp.security.alpha.kubernetes.io/pod
    node.kubernetes.io/disk-pressure node.kubernetes.io/memory-pressure node.kubernetes.io/pid-pressure
    node.kubernetes.io/network-unavailable node.kubernetes.io/out-of-service
    node.cloudprovider.kubernetes.io/shutdown cloud.google.com/impending-node-termination
    remediator.kubernetes.azure.com/unschedulable remediator.aks.microsoft.com/unschedulable
    aws-node-termination-handler/spot-itn aws-node-termination-handler/rebalance-recommendation
    aws-node-termination-handler/asg-lifecycle-termination aws-node-termination-handler/scheduled-maintenance
"""
_KEYS = {
    *(*_MEANINGFUL, *NAMING_A_LABEL, *_OTHER_KEYS.split(), *CONSUMES),
    *(*hardware.MODEL_KEYS, *hardware.MEMORY_LABELS, hardware.ARCHITECTURE, hardware.GKE_PARTITION),
    *(TASK_GROUPS, GANG_GROUPS, GANG_TOPOLOGY, HOSTNAME, keys.TAINT),
}

NAMESPACES = (keys.NAMESPACE, "kube-system", "kai-resource-reservation")
SCHEDULERS = (
    *("default-scheduler", "volcano", "yunikorn"),
    *("kai-scheduler", "koord-scheduler", "scheduler-plugins-scheduler"),
)
GROUPS = {kind.KIND.group for kind in KINDS}
QUEUE_GATES = f"{KUEUE}/"
RESOURCE = re.compile(
    r"cpu|memory|pods|count/pods|ephemeral-storage|hugepages-[0-9]+[KMG]i|aliyun\.com/gpu-mem.*"
    r"|nvidia\.com/gpu(mem|cores|\.shared).*|volcano\.sh/v?gpu-.*|koordinator\.sh/gpu.*"
)
"""Besides the default GPU resources."""
DRIVERS = ("compute-domain.nvidia.com", "dra.net", "sriovnetwork.k8snetworkplumbingwg.io")
DRIVER_WORDS = ("gpu", "tpu", "neuron", "gaudi")

_TERMS = """
    DaemonSet Notebook Gang Placeholders MustGather
    Ready PodScheduled PodResizePending DisruptionTarget Complete Completed Succeeded Failed FailureTarget
    SuccessCriteriaMet Admitted QuotaReserved Evicted Requeued Finished Active
    Accepted Provisioned BookingExpired CapacityRevoked TriggeredScaleUp NotTriggerScaleUp Nominated Headroom
    Scheduled ReplicaFailure RollingUpdate OnDelete ALL
    DiskPressure MemoryPressure PIDPressure NetworkUnavailable VMEventScheduled
    Unschedulable Infeasible SchedulingSkipped OverLimit NonPreemptibleOverQuota QueueDoesNotExist
"""
TERMS = {
    *(*_TERMS.split(), *(kind.KIND.name for kind in KINDS), *Reason),
    *(*pod_security.CAPABILITIES, *pod_security.SYSCTLS_SINCE),
    *(*pod_security.PROFILE_TYPES, *pod_security.SELINUX_TYPES),
}
"""These are kinds, the types and reasons of conditions, and the settings that Pod Security allows."""

PHRASE = re.compile(
    r'topology "(?P<topology>[^"]*)" (?P<fit>allows to fit only|doesn\'t allow to fit)'
    r"|(?P<lack>insufficient (?:unused )?quota) for (?P<resource>\S+) in flavor (?P<flavor>[^\s,;]+)"
    r"|insufficient unused quota|Pending the preemption|pod group is not ready|nodes are unavailable"
)
"""What we look for in the messages of Kueue and Volcano."""


def is_read(key: str) -> bool:
    """Do we know this key of a label, an annotation, a taint or a finalizer?"""
    return key in _KEYS or _is_ours(key) or bool(NAMING_A_CONTAINER.fullmatch(key))


def is_meaningful(key: str, value: str) -> bool:
    """Is the value more to us than a name?"""
    pattern = SETTING if _is_ours(key) and key != keys.GANG else _MEANINGFUL.get(key)
    return bool(pattern and pattern.fullmatch(value))


def _is_ours(key: str) -> bool:
    return key.startswith(f"{keys.GROUP}/")
