"""What keeps a pod or closes a node is still there in a saved and in an anonymized snapshot."""

import pytest

from defrag.export.anonymize import anonymize
from defrag.export.fidelity import differences
from defrag.export.listing import as_json
from tests import offline
from tests.export.checks import reopened
from tests.objects import node, running
from tests.planning.security_specs import APPARMOR, SPECS, enforcing, hardened
from tests.scheduling import test_unsafe_nodes
from tests.workloads import test_apps, test_job_endings

CLUSTERS = {
    **{name: items for name, (items, _) in test_unsafe_nodes.CASES.items()},
    **{name: [node("n1"), *items] for name, (items, _) in (test_apps.CASES | test_job_endings.CASES).items()},
    **{
        f"{name}, {level} {version}": [node("n1"), enforcing(level, version), *running("p", "n1", **options)]
        for name, options in SPECS.items()
        for level, version in (("baseline", "latest"), ("restricted", "v1.22"))
    },
}


@pytest.mark.parametrize("name", CLUSTERS)
def test_the_verdicts_survive_an_export(name, tmp_path):
    snapshot = offline.snapshot(CLUSTERS[name])
    renamed, alias_of = anonymize(reopened(snapshot, tmp_path))

    assert differences(snapshot, reopened(renamed, tmp_path), alias_of) == []


def test_names_in_security_settings_and_in_keys_are_replaced():
    annotations = {
        APPARMOR.replace("main", "acme"): "localhost/acme",
        "nvidia.com/container.acme.gpu-memory.request": "4Gi",
    }
    probe = {"livenessProbe": {"httpGet": {"host": "acme.example"}}}
    options = hardened({"seLinuxOptions": {"type": "acme_t", "role": "acme"}}, None, probe)

    renamed, _ = anonymize(offline.snapshot(running("p", "n1", annotations=annotations, **options)))

    assert "acme" not in "".join(as_json(renamed))
