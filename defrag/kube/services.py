"""Services show which pods have clients."""

from defrag.kube.objects import Kind, Resource, Struct
from defrag.kube.pods import Pod


class ServiceSpec(Struct):
    selector: dict[str, str] = {}


class Service(Resource):
    KIND = Kind("", "Service", "services")

    spec: ServiceSpec = ServiceSpec()

    def selects(self, pod: Pod) -> bool:
        """A Service without a selector has its endpoints set by hand, and selects nothing."""
        return bool(self.spec.selector) and self.spec.selector.items() <= pod.labels.items()
