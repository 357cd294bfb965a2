"""The manifests, as the real kubectl and Helm render them."""

import subprocess

import yaml

from tests.plane import binaries
from tests.plane.control_plane import HOME, ROOT

MANIFESTS = ROOT / "manifests"


def kustomized(folder=""):
    return _rendered(binaries.install() / "kubectl", "kustomize", MANIFESTS / folder)


def charted(*flags, namespace=HOME):
    version = f"--kube-version={binaries.VERSION}.0"
    return _rendered(binaries.helm(), "template", "defrag", MANIFESTS, "-n", namespace, version, *flags)


def only(kind, items):
    [item] = [each for each in items if each["kind"] == kind]
    return item


def pod_template(workload):
    return workload["spec"].get("jobTemplate", workload)["spec"]["template"]


def _rendered(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    if done.returncode:
        raise ValueError(done.stderr)
    return list(filter(None, yaml.safe_load_all(done.stdout)))
