"""JobSet and LeaderWorkerSet are started alike, and leave alike objects behind."""

from contextlib import contextmanager

from tests.plane.release import installed


@contextmanager
def real_manager(cluster, folder, name, probe):
    """Runs the program that NAME_MANAGER names, and yields once its webhooks admit `probe`."""
    with installed(cluster.plane, folder, f"{name.upper()}_MANIFESTS") as release:
        release.start_manager(name, internalCertManagement={"enable": False})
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
