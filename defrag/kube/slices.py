"""Describes the devices that DRA drivers offer."""

from defrag.kube.objects import Kind, Resource, Struct
from defrag.kube.selectors import NodeSelector

_VERSIONS = ("v1", "v1beta2", "v1beta1", "v1alpha3")


class SliceSpec(Struct):
    driver: str = ""
    node_name: str = ""
    node_selector: NodeSelector | None = None


class ResourceSlice(Resource):
    KIND = Kind(
        "resource.k8s.io", "ResourceSlice", "resourceslices", _VERSIONS, namespaced=False, optional=True
    )

    spec: SliceSpec = SliceSpec()
