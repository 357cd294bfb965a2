"""Predicts whether Pod Security admission would refuse a new pod. A pod that runs is never checked.

We do not know the API server's version, which caps the namespace's `enforce-version`. So a rule counts from
the version that brought it, and an exception counts only if every supported server has it.
"""

import re
from collections.abc import Iterator, Mapping
from math import inf

from defrag.kube.pods import Container, Pod
from defrag.reasons import Reason, Refusal

ENFORCE = "pod-security.kubernetes.io/enforce"
ENFORCE_VERSION = "pod-security.kubernetes.io/enforce-version"

CAPABILITIES = frozenset(
    {
        *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD"),
        *("NET_BIND_SERVICE", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
    }
)
PROFILE_TYPES = ("RuntimeDefault", "Localhost")
SELINUX_TYPES = ("container_t", "container_init_t", "container_kvm_t")
SYSCTLS_SINCE = {
    "kernel.shm_rmid_forced": 0,
    "net.ipv4.ip_local_port_range": 0,
    "net.ipv4.ip_unprivileged_port_start": 0,
    "net.ipv4.ping_group_range": 0,
    "net.ipv4.tcp_syncookies": 0,
    "net.ipv4.ip_local_reserved_ports": 27,
    "net.ipv4.tcp_fin_timeout": 29,
    "net.ipv4.tcp_keepalive_intvl": 29,
    "net.ipv4.tcp_keepalive_probes": 29,
    "net.ipv4.tcp_keepalive_time": 29,
}
"""Each sysctl is allowed from this minor version on."""

_APPARMOR = "container.apparmor.security.beta.kubernetes.io/"
_SECCOMP = ("seccomp.security.alpha.kubernetes.io/pod", "container.seccomp.security.alpha.kubernetes.io/")


def refuse_insecure(pod: Pod, namespace_labels: Mapping[str, str]) -> Refusal | None:
    """Admission takes a level that it cannot read for `restricted`, and such a version for the latest."""
    if (level := namespace_labels.get(ENFORCE, "privileged")) == "privileged":
        return None
    pinned = re.fullmatch(r"v1\.(0|[1-9][0-9]{0,8})", namespace_labels.get(ENFORCE_VERSION, ""))
    minor = int(pinned[1]) if pinned else inf
    violation = next(_against_baseline(pod, minor), None)
    if not violation and level != "baseline":
        violation = next(_against_restricted(pod, minor), None)
    if violation:
        return Refusal(
            Reason.POD_SECURITY, f"Pod Security level {level} would refuse its replacement for {violation}"
        )
    return None


def _against_baseline(pod: Pod, minor: float) -> Iterator[str]:
    spec, containers = pod.spec, _containers(pod)
    if spec.host_network or spec.host_pid or spec.host_ipc:
        yield "a host namespace"
    if any(volume.host_path for volume in spec.volumes):
        yield "a hostPath volume"
    if any(port.host_port for each in containers for port in each.ports):
        yield "a host port"
    if minor >= 34 and any(handler.names_a_host for each in containers for handler in each.handlers):
        yield "a probe or hook that names a host"
    for security in (spec.security_context, *(each.security_context for each in containers)):
        if security.privileged or security.windows_options.host_process:
            yield "a privileged container"
        if not CAPABILITIES.issuperset(security.capabilities.add):
            yield "an added capability"
        if security.proc_mount != "Default":
            yield "its procMount"
        if any(
            each.name not in SYSCTLS_SINCE or minor < SYSCTLS_SINCE[each.name] for each in security.sysctls
        ):
            yield "a sysctl"
        selinux = security.se_linux_options
        if selinux.user or selinux.role or selinux.type not in ("", *SELINUX_TYPES):
            yield "its SELinux options"
        if security.app_armor_profile and security.app_armor_profile.type not in PROFILE_TYPES:
            yield "its AppArmor profile"
        if minor >= 19 and security.seccomp_profile and security.seccomp_profile.type not in PROFILE_TYPES:
            yield "its seccomp profile"
    for key, profile in pod.metadata.annotations.items():
        confined = profile == "runtime/default" or profile.startswith("localhost/")
        if key.startswith(_APPARMOR) and profile and not confined:
            yield "its AppArmor annotation"
        if minor < 19 and key.startswith(_SECCOMP) and profile != "docker/default" and not confined:
            yield "its seccomp annotation"


def _against_restricted(pod: Pod, minor: float) -> Iterator[str]:
    shared = pod.spec.security_context
    for volume in pod.spec.volumes:
        if not volume.suits_restricted_pods:
            yield f"the type of volume {volume.name}"
    for security in (each.security_context for each in _containers(pod)):
        non_root = (shared.run_as_non_root, security.run_as_non_root)
        if False in non_root or True not in non_root:
            yield "not setting runAsNonRoot"
        if minor >= 8 and security.allow_privilege_escalation:
            yield "allowing privilege escalation"
        if minor >= 19 and not (shared.seccomp_profile or security.seccomp_profile):
            yield "having no seccomp profile"
        if minor >= 22 and "ALL" not in security.capabilities.drop:
            yield "not dropping all capabilities"
        if minor >= 22 and any(each != "NET_BIND_SERVICE" for each in security.capabilities.add):
            yield "an added capability"
        if minor >= 23 and 0 in (shared.run_as_user, security.run_as_user):
            yield "running as user 0"


def _containers(pod: Pod) -> tuple[Container, ...]:
    return (*pod.spec.init_containers, *pod.spec.containers)
