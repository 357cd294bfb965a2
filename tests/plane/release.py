"""Installs another project's release on the test plane, and runs its programs there, with their webhooks.

The environment names a file of its rendered manifests, and each program. A program runs as a subprocess under
its Deployment's service account, so that RBAC and our policies judge it as they would in a cluster.
"""

import base64
import json
import os
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml

from tests.plane.client import ApiError, unless_absent
from tests.plane.cluster import Cluster
from tests.plane.control_plane import free_ports
from tests.plane.process import Process
from tests.plane.waiting import wait_for

WEBHOOKS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
AS_SHIPPED = ("CustomResourceDefinition", "ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role")
AS_SHIPPED += ("RoleBinding", "PriorityClass", "ConfigMap", "Secret", *WEBHOOKS)


@contextmanager
def installed(plane, folder, variable, ports=()):
    """Yields the `Release` whose manifests `variable` names. Afterwards only its namespaces are left.

    `ports` maps the webhook Service of a program that has no flag for its port to that port.
    """
    text = Path(os.environ[variable]).read_text()
    (folder := folder / variable.lower()).mkdir()
    release = Release(plane, folder, [each for each in yaml.load_all(text, yaml.CSafeLoader) if each])
    release.ports.update(ports)
    try:
        release.install()
        yield release
    finally:
        release.remove()


class Release:
    def __init__(self, plane, folder, manifests):
        self.folder, self.cluster = folder, Cluster(plane, folder)
        self.certificates = folder / "k8s-webhook-server" / "serving-certs"
        """This folder has the webhooks' `tls.crt` and `tls.key`. It is controller-runtime's default."""
        self.ports = {}
        """The API server calls each webhook Service, by name, at this port of the loopback address."""
        self._manifests, self._api = manifests, plane.api

    def shipped(self, kind, name=None):
        """The manifests of this kind, or the one of this name."""
        found = {each["metadata"]["name"]: each for each in self._manifests if each["kind"] == kind}
        return found[name] if name else list(found.values())

    def install(self):
        wanted = [each for kind in AS_SHIPPED for each in self.shipped(kind)]
        for name in {each["metadata"].get("namespace") for each in wanted} - {None}:
            if not self._api.exists("Namespace", name):
                self._api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        self._route_to_loopback([config for each in wanted for config in _client_configs(each)])
        self.cluster.create(*wanted)

    def _route_to_loopback(self, configs):
        services = {config["service"]["name"]: config["service"]["namespace"] for config in configs}
        self.ports = dict(zip(services, free_ports(len(services)), strict=True)) | self.ports
        for name, namespace in services.items():
            spec = {"type": "ExternalName", "externalName": "127.0.0.1"}
            metadata = {"name": name, "namespace": namespace}
            self.cluster.create({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
        authority = self._certify(f"{name}.{namespace}.svc" for name, namespace in services.items())
        for config in configs:
            config["service"]["port"] = self.ports[config["service"]["name"]]
            config["caBundle"] = base64.b64encode(authority).decode()

    def _certify(self, hosts):
        self.certificates.mkdir(parents=True)
        names = ",".join(["IP:127.0.0.1", *(f"DNS:{host}" for host in hosts)])
        command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=webhook -keyout tls.key -out tls.crt"
        arguments = [*command.split(), "-addext", f"subjectAltName={names}"]
        subprocess.run(arguments, cwd=self.certificates, check=True, capture_output=True)
        return (self.certificates / "tls.crt").read_bytes()

    def kubeconfig(self, deployment):
        shipped = self.shipped("Deployment", deployment)
        pod = shipped["spec"]["template"]["spec"]
        account = pod.get("serviceAccountName") or pod["serviceAccount"]
        return self.cluster.kubeconfig_of(account, shipped["metadata"]["namespace"])

    def start(self, variable, deployment, *flags, **env):
        """Starts the program that `variable` names. It finds its credentials through KUBECONFIG."""
        env = {"KUBECONFIG": str(self.kubeconfig(deployment)), "TMPDIR": str(self.folder), **env}
        self.cluster.processes.append(Process([os.environ[variable], *flags], self.folder / deployment, env))
        return self.cluster.processes[-1]

    def start_manager(self, name, **overrides):
        """Starts a manager that is laid out as Kueue's is, with its shipped configuration on loopback."""
        [shipped] = self.shipped("ConfigMap", f"{name}-manager-config")["data"].values()
        [port] = self.ports.values()
        config = yaml.safe_load(shipped) | {
            "health": {"healthProbeBindAddress": "0"},
            "metrics": {"bindAddress": "0"},
            "webhook": {"host": "127.0.0.1", "port": port, "certDir": str(self.certificates)},
            "leaderElection": {"leaderElect": False},
            **overrides,
        }
        (path := self.folder / "config.json").write_text(json.dumps(config))
        self.start(f"{name.upper()}_MANAGER", f"{name}-controller-manager", f"--config={path}")

    def mount(self, secret):
        """Waits until a program has made its own certificate, and hands it over as the kubelet would."""
        namespace = self.shipped("Secret", secret)["metadata"]["namespace"]
        data = wait_for(lambda: self._alive() and self._api.get("Secret", secret, namespace).get("data"))
        for name, value in data.items():
            (self.certificates / name).write_bytes(base64.b64decode(value))

    def wait_until_admitted(self, obj):
        """Waits until the webhooks answer for such an object."""
        path = self._api.path(
            f"{obj['apiVersion']}/{obj['kind']}", namespace=obj["metadata"].get("namespace")
        )

        def admitted():
            try:
                return self._alive() and self._api.request("POST", path, obj, dryRun="All")
            except ApiError as error:
                raise AssertionError(error) from None

        wait_for(admitted, "the webhooks to answer", timeout=120)

    def _alive(self):
        for process in self.cluster.processes:
            if process.status is not None:
                raise RuntimeError(f"{process.command[0]} exited:\n{process.stderr[-3000:]}")
        return True

    def remove(self):
        """Nothing is left to lift the finalizers once the programs have stopped, so they are lifted here."""
        for process in self.cluster.processes:
            process.kill()
        for kind in WEBHOOKS:
            for each in self.shipped(kind):
                self._api.delete(kind, each["metadata"]["name"])
        for each in self._api.list("Pod", None):
            self._lift_finalizers("/api/v1", "pods", each)
        for definition in self.shipped("CustomResourceDefinition"):
            spec = definition["spec"]
            [version] = [each["name"] for each in spec["versions"] if each["storage"]]
            root, plural = f"/apis/{spec['group']}/{version}", spec["names"]["plural"]
            with unless_absent():
                for each in self._api.request("GET", f"{root}/{plural}")["items"]:
                    self._lift_finalizers(root, plural, each)
        self.cluster.clean()

    def _lift_finalizers(self, root, plural, obj):
        metadata = obj["metadata"]
        scope = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
        path, change = f"{root}{scope}/{plural}/{metadata['name']}", {"metadata": {"finalizers": None}}

        def lifted():
            with suppress(ApiError):  # A deleted webhook is called for a moment longer.
                with unless_absent():
                    self._api.request("PATCH", path, change, {"Content-Type": "application/merge-patch+json"})
                return True
            return False

        if metadata.get("finalizers"):
            wait_for(lifted)


def _client_configs(manifest):
    if manifest["kind"] in WEBHOOKS:
        return [webhook["clientConfig"] for webhook in manifest["webhooks"]]
    conversion = manifest.get("spec", {}).get("conversion", {})
    return [conversion["webhook"]["clientConfig"]] if "webhook" in conversion else []
