"""Finds out whether the admission policy that guards reserved nodes is there, and whether it works."""

from defrag.disruption.effects import PROBE, Bind
from defrag.kube.api import Api, ApiError
from defrag.kube.objects import Kind, Resource
from defrag.kube.pods import Template
from defrag.migration.record import MigrationPlan
from defrag.migration.writes import send

NAME = "gpu-defrag-fence"


class FenceBinding(Resource):
    KIND = Kind(
        "admissionregistration.k8s.io",
        "ValidatingAdmissionPolicyBinding",
        "validatingadmissionpolicybindings",
        namespaced=False,
    )


def is_installed(api: Api) -> bool:
    return api.get(FenceBinding, NAME) is not None


def enforces(api: Api, plan: MigrationPlan) -> bool:
    """Tries to bind a pod that does not exist. The fence answers before anyone looks for the pod."""
    pod, node = f"default/{PROBE}", next(iter(plan.status.fence), PROBE)
    # The fence sees a record whole, so one stem, with five characters added, stands for them all.
    if stem := next(iter(plan.status.steered), None):
        pod, node = f"{stem}probe", PROBE
    namespace, _, name = pod.partition("/")
    try:
        send(api, Bind(Template().pod(namespace, name), node), dry_run=True)
    except ApiError as error:
        if error.transient:
            raise
        # The API server's text is all that tells which policy refused, and for which plan.
        return f"reserved by MigrationPlan {plan.name}" in str(error)
    return False
