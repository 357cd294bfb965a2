"""Pods on both sides of each Pod Security rule, for files and for a real API server."""

from tests import objects

ENFORCE = "pod-security.kubernetes.io/enforce"
APPARMOR = "container.apparmor.security.beta.kubernetes.io/main"
_SHARED = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
_OWN = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
_ELSEWHERE = {"host": "other.example", "port": 80}


def enforcing(level, version="latest", name=objects.NAMESPACE):
    return objects.namespace(name, labels={ENFORCE: level, f"{ENFORCE}-version": version})


def hardened(shared=None, own=None, container=None, **options):
    """These are a builder's options for a pod that is `restricted`, but for the given changes."""
    [main] = objects.pod_spec()["containers"]
    main |= {"securityContext": _OWN | (own or {})} | (container or {})
    return {"securityContext": _SHARED | (shared or {}), "containers": [main], **options}


def _volume(**source):
    return hardened(volumes=[{"name": "data", **source}])


def _adding(capability):
    return hardened(own={"capabilities": {"drop": ["ALL"], "add": [capability]}})


def _sysctl(name):
    return hardened({"sysctls": [{"name": name, "value": "1"}]})


BY_STRICTEST_LEVEL = {
    "restricted": {
        "hardened": hardened(),
        "binding low ports": _adding("NET_BIND_SERVICE"),
        "a safe sysctl": _sysctl("net.ipv4.tcp_syncookies"),
        "a later sysctl": _sysctl("net.ipv4.tcp_keepalive_time"),
        "a container's SELinux type": hardened(own={"seLinuxOptions": {"type": "container_t"}}),
        "non-root by container": hardened({"runAsNonRoot": None}, {"runAsNonRoot": True}),
        "a local AppArmor profile": hardened(annotations={APPARMOR: "localhost/mine"}),
        "the default AppArmor profile": hardened(annotations={APPARMOR: "runtime/default"}),
        "a local probe": hardened(container={"livenessProbe": {"httpGet": {"port": 80}}}),
        "a ConfigMap": _volume(configMap={"name": "c"}),
        "a Secret": _volume(secret={"secretName": "s"}),
        "its own fields": _volume(downwardAPI={}),
        "a CSI volume": _volume(csi={"driver": "example.com"}),
    },
    "baseline": {
        "plain": {},
        "a plain init container": hardened(initContainers=[{"name": "init", "image": "example.com/init"}]),
        "escalating": hardened(own={"allowPrivilegeEscalation": True}),
        "keeping capabilities": hardened(own={"capabilities": {}}),
        "a default capability": _adding("CHOWN"),
        "user 0": hardened({"runAsUser": 0}),
        "root by container": hardened(own={"runAsNonRoot": False}),
        "root by pod": hardened({"runAsNonRoot": False}, {"runAsNonRoot": True}),
        "no seccomp": hardened({"seccompProfile": None}),
        "NFS": _volume(nfs={"server": "nfs.example", "path": "/"}),
    },
    "privileged": {
        "privileged": hardened(own={"privileged": True, "allowPrivilegeEscalation": True}),
        "host network": hardened(hostNetwork=True),
        "host PIDs": hardened(hostPID=True),
        "host IPC": hardened(hostIPC=True),
        "a host path": _volume(hostPath={"path": "/data"})
        | {"annotations": {"gpu-defrag.dev/move": "allow"}},
        "a host port": hardened(container={"ports": [{"containerPort": 80, "hostPort": 80}]}),
        "a host process": hardened({"windowsOptions": {"hostProcess": True}}, hostNetwork=True),
        "locking memory": _adding("IPC_LOCK"),
        "an unsafe sysctl": _sysctl("net.core.somaxconn"),
        "an SELinux user": hardened({"seLinuxOptions": {"user": "root"}}),
        "an SELinux type": hardened(own={"seLinuxOptions": {"type": "spc_t"}}),
        "unmasked /proc": hardened(own={"procMount": "Unmasked"}, hostUsers=False),
        "unconfined seccomp": hardened(own={"seccompProfile": {"type": "Unconfined"}}),
        "unconfined AppArmor": hardened({"appArmorProfile": {"type": "Unconfined"}}),
        "unconfined by annotation": hardened(annotations={APPARMOR: "unconfined"}),
        "a probe of another host": hardened(container={"readinessProbe": {"tcpSocket": _ELSEWHERE}}),
        "a hook to another host": hardened(container={"lifecycle": {"preStop": {"httpGet": _ELSEWHERE}}}),
    },
}
SPECS = {name: options for specs in BY_STRICTEST_LEVEL.values() for name, options in specs.items()}
