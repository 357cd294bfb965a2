"""Serves a played admission webhook for new pods, on a loopback port."""

import base64
import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests import objects
from tests.plane.client import ApiError
from tests.plane.waiting import wait_for

_KIND, _PROBE = "MutatingWebhookConfiguration", "webhook-probe"


class Denied(Exception):
    pass


@contextmanager
def pod_webhook(cluster, label, admit):
    """`admit` changes each new pod that has this label, in place, or raises `Denied`."""
    certificate, tls = cluster.plane.folder / "apiserver.crt", ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.socket, server.admit = tls.wrap_socket(server.socket, server_side=True), admit
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            cluster.create(_configuration(label, server.server_port, certificate))
            wait_for(lambda: _is_called(cluster.api, label))
            yield
        finally:
            cluster.api.delete(_KIND, "played")
            server.shutdown()


def _configuration(label, port, certificate):
    authority = base64.b64encode(certificate.read_bytes()).decode()
    webhook = {
        "name": "played.example.com",
        "clientConfig": {"url": f"https://127.0.0.1:{port}", "caBundle": authority},
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
        ],
        "objectSelector": {"matchExpressions": [{"key": label, "operator": "Exists"}]},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    return objects.resource("admissionregistration.k8s.io/v1", _KIND, "played", webhooks=[webhook])


def _is_called(api, label):
    try:
        api.request("POST", api.path("Pod"), objects.pod(_PROBE, labels={label: "probe"}), dryRun="All")
    except ApiError as error:
        return error.status == 400
    return False


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        review["response"] = {"uid": request["uid"], **self._verdict(request["object"])}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body := json.dumps(review).encode())))
        self.end_headers()
        self.wfile.write(body)

    def _verdict(self, pod):
        if pod["metadata"].get("name") == _PROBE:
            return {"allowed": False}
        try:
            self.server.admit(pod)
        except Denied as why:
            return {"allowed": False, "status": {"message": str(why)}}
        patch = [{"op": "replace", "path": f"/{part}", "value": pod[part]} for part in ("metadata", "spec")]
        encoded = base64.b64encode(json.dumps(patch).encode()).decode()
        return {"allowed": True, "patchType": "JSONPatch", "patch": encoded}

    def log_message(self, *arguments):
        pass
