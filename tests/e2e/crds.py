"""Minimal CRDs of our own, for frameworks whose controllers do not run here."""

from tests.objects import resource


def crd(api_version, kind, plural, *, namespaced=True):
    """Accepts any fields. It has no status subresource, so a test can write the status with the object."""
    group, version = api_version.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced" if namespaced else "Cluster",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    protected = {"api-approved.kubernetes.io": "unapproved, for tests"} if group.endswith(".k8s.io") else {}
    name = f"{plural}.{group}"
    return resource(
        "apiextensions.k8s.io/v1", "CustomResourceDefinition", name, annotations=protected, spec=spec
    )
