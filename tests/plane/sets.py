"""JobSet and LeaderWorkerSet are started alike, and leave alike objects behind."""

import json
from contextlib import contextmanager

import yaml

from tests.plane.release import installed


@contextmanager
def real_manager(cluster, folder, name, probe):
    """Runs the program that NAME_MANAGER names, and yields once its webhooks admit `probe`."""
    with installed(cluster.plane, folder, f"{name.upper()}_MANIFESTS") as release:
        [shipped] = release.shipped("ConfigMap", f"{name}-manager-config")["data"].values()
        [port] = release.ports.values()
        config = yaml.safe_load(shipped) | {
            "health": {"healthProbeBindAddress": "0"},
            "metrics": {"bindAddress": "0"},
            "webhook": {"host": "127.0.0.1", "port": port, "certDir": str(release.certificates)},
            "leaderElection": {"leaderElect": False},
            "internalCertManagement": {"enable": False},
        }
        (path := release.folder / "config.json").write_text(json.dumps(config))
        release.start(f"{name.upper()}_MANAGER", f"{name}-controller-manager", f"--config={path}")
        release.wait_until_admitted(probe)
        yield
    sweep(cluster.api)


def sweep(api):
    """The garbage collector may not know the kind of these objects' owners yet."""
    for kind in ("Service", "ControllerRevision"):
        for each in api.list(kind):
            api.delete(kind, each["metadata"]["name"])


def owned_by(api, kind, owner):
    uid = owner["metadata"]["uid"]
    return {
        each["metadata"]["name"]: each
        for each in api.list(kind)
        if any(ref["uid"] == uid for ref in each["metadata"].get("ownerReferences", ()))
    }


def domain_of(api, pod, label):
    return {label: api.get("Node", pod["spec"]["nodeName"])["metadata"]["labels"][label]}
