"""Describes persistent volumes, their claims, and how many a node can attach."""

from defrag.kube.objects import Kind, Resource, Struct
from defrag.kube.quantities import check_size
from defrag.kube.selectors import NodeSelector


class ClaimSpec(Struct):
    volume_name: str = ""
    access_modes: tuple[str, ...] = ()


class ClaimStatus(Struct):
    phase: str = "Bound"


class Claim(Resource):
    KIND = Kind("", "PersistentVolumeClaim", "persistentvolumeclaims")

    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()


class CsiSource(Struct):
    driver: str = ""


class VolumeAffinity(Struct):
    required: NodeSelector | None = None


class VolumeSpec(Struct):
    access_modes: tuple[str, ...] = ()
    csi: CsiSource | None = None
    host_path: Struct | None = None
    node_affinity: VolumeAffinity = VolumeAffinity()


class PersistentVolume(Resource):
    KIND = Kind("", "PersistentVolume", "persistentvolumes", namespaced=False)

    spec: VolumeSpec = VolumeSpec()


class AttachLimit(Struct):
    count: int | None = None


class CsiDriver(Struct):
    name: str = ""
    allocatable: AttachLimit = AttachLimit()


class CsiNodeSpec(Struct):
    drivers: tuple[CsiDriver, ...] | None = None


class CsiNode(Resource):
    KIND = Kind("storage.k8s.io", "CSINode", "csinodes", namespaced=False)

    spec: CsiNodeSpec = CsiNodeSpec()

    def check(self) -> None:
        check_size({each.name: abs(each.allocatable.count or 0) for each in self.spec.drivers or ()})
