"""A framework that the product has never heard of. A test copies this file into `defrag/workloads/`."""

from defrag.kube.objects import Kind, Struct
from defrag.kube.pods import Template
from defrag.workloads.adapter import Adapter, Controller, Gang, Switch
from defrag.workloads.vocabulary import Vocabulary

RANK = "toy.example/rank"
OPTIONAL = "toy.example/optional-pods"


class ToySpec(Struct):
    pods: int = 1
    template: Template = Template()
    run_mode: str = "Training"


class ToyJob(Controller):
    KIND = Kind("toy.example", "ToyJob", "toyjobs", optional=True)

    spec: ToySpec = ToySpec()

    def wanted_pods(self):
        return self.spec.pods


def gangs(snapshot):
    for job in snapshot.all(ToyJob):
        size = job.spec.pods - int(job.metadata.annotations.get(OPTIONAL, "0"))
        yield Gang(job.ref, size, tuple(snapshot.pods_of(job.uid)), ids=frozenset({job.uid}))


ADAPTER = Adapter(
    kinds=(ToyJob,),
    gangs=gangs,
    switches={ToyJob: Switch(("spec", "control", "running"), suspended=False)},
    identity_labels=(RANK,),
    vocabulary=Vocabulary(settings=(RANK, OPTIONAL), enums=("run_mode",)),
)
