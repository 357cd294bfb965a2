"""Plays every node's kubelet: bound pods become Ready, and deleted pods stop."""

import threading
from contextlib import suppress
from datetime import UTC, datetime

from urllib3.exceptions import HTTPError

from tests.plane.client import ApiError

RETRY_SECONDS = 0.2
SIGTERM_EXIT_CODE = 143


def nobody(pod):
    return False


def everybody(pod):
    return True


class Kubelet:
    def __init__(self, api):
        self._api = api
        self._closed = threading.Event()
        self._stopping = set()
        self.behave()
        threading.Thread(target=self._watch, name="kubelet", daemon=True).start()

    def behave(self, *, start_delay=0, stop_delay=0, never_stops=nobody, never_ready=nobody, exits_0=nobody):
        """Replaces the whole behaviour, also for pods that were being held. A Ready pod stays Ready.

        `stop_delay` is a number of seconds, or a function that gives one for each pod.
        """
        self._stop_delay, self._never_stops, self._never_ready = stop_delay, never_stops, never_ready
        self._start_delay, self._exits_0 = start_delay, exits_0
        for pod in self._api.list("Pod", None):
            self._sync(pod)

    def close(self):
        self._closed.set()

    def _watch(self):
        while not self._closed.wait(RETRY_SECONDS):
            with suppress(HTTPError, ApiError):  # The API server may be restarting; a new watch replays all.
                for event, pod in self._api.watch("Pod"):
                    if event in ("ADDED", "MODIFIED"):
                        self._sync(pod)

    def _sync(self, pod):
        metadata, status = pod["metadata"], pod["status"]
        if "nodeName" not in pod["spec"]:
            return
        if "deletionTimestamp" in metadata:
            if metadata["uid"] not in self._stopping and not self._never_stops(pod):
                self._stopping.add(metadata["uid"])
                delay = self._stop_delay
                self._after(delay(pod) if callable(delay) else delay, self._stop, pod)
        elif status["phase"] == "Pending" and not self._has_its_devices(pod):
            return
        elif status["phase"] == "Pending" and self._start_delay:
            self._after(self._start_delay, self._report, pod, "Running", ready=True)
        elif status["phase"] == "Pending":
            self._report(pod, "Running", ready=not self._never_ready(pod))
        elif status["phase"] == "Running" and not is_ready(pod) and not self._never_ready(pod):
            self._report(pod, "Running", ready=True)

    def _has_its_devices(self, pod):
        for name in claims_of(pod):
            namespace = pod["metadata"]["namespace"]
            if not (name and self._api.exists("ResourceClaim", name, namespace)):
                return False
            claim = self._api.get("ResourceClaim", name, namespace)
            users = [user["uid"] for user in claim["status"].get("reservedFor", ())]
            if pod["metadata"]["uid"] not in users or nodes_of(claim) not in ([], [pod["spec"]["nodeName"]]):
                return False
        return True

    def _after(self, seconds, action, *arguments, **options):
        timer = threading.Timer(seconds, action, arguments, options)
        timer.daemon = True
        timer.start()

    def _stop(self, pod):
        metadata = pod["metadata"]
        try:
            if pod["status"]["phase"] != "Succeeded":
                self._report(pod, "Succeeded" if self._exits_0(pod) else "Failed", ready=False)
            only_this = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
            self._api.delete("Pod", metadata["name"], metadata["namespace"], **only_this)
        except (HTTPError, ApiError) as error:
            if not _outdated(error) and not self._closed.is_set():
                self._after(RETRY_SECONDS, self._stop, pod)

    def _report(self, pod, phase, *, ready):
        metadata = pod["metadata"]
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        conditions = [{"type": "Ready", "status": str(ready), "lastTransitionTime": now}]
        status = {"phase": phase, "startTime": pod["status"].get("startTime", now), "conditions": conditions}
        status["podIP"] = "10." + ".".join(map(str, bytes.fromhex(metadata["uid"][:6])))
        if phase != "Running":
            status["containerStatuses"] = [_exited(each, phase, now) for each in pod["spec"]["containers"]]
        # The UID keeps a late report off a StatefulSet's next pod of the same name.
        change = {"metadata": {"uid": metadata["uid"]}, "status": status}
        path = self._api.path("Pod", metadata["name"], metadata["namespace"]) + "/status"
        try:
            self._api.request(
                "PATCH", path, change, {"Content-Type": "application/strategic-merge-patch+json"}
            )
        except ApiError as error:
            if not _outdated(error):
                raise


def _exited(container, phase, now):
    """Failure policies and restart policies may go by the exit code."""
    code, reason = (0, "Completed") if phase == "Succeeded" else (SIGTERM_EXIT_CODE, "Error")
    state = {"terminated": {"exitCode": code, "reason": reason, "finishedAt": now}}
    return {"name": container["name"], "image": container["image"], "ready": False, "state": state}


def _outdated(error):
    """Whether the pod is gone, or another has taken its name."""
    return isinstance(error, ApiError) and (error.status in (404, 409) or "metadata.uid" in str(error))


def claims_of(pod):
    """The names of the pod's claims, with None for one that has yet to be made."""
    status = pod["status"]
    made = {each["name"]: each["resourceClaimName"] for each in status.get("resourceClaimStatuses", ())}
    names = [c.get("resourceClaimName") or made.get(c["name"]) for c in pod["spec"].get("resourceClaims", ())]
    extended = status.get("extendedResourceClaimStatus")
    return [*names, extended["resourceClaimName"]] if extended else names


def nodes_of(claim):
    """The nodes that the claim's allocation names."""
    terms = claim["status"].get("allocation", {}).get("nodeSelector", {}).get("nodeSelectorTerms", ())
    return [node for term in terms for field in term.get("matchFields", ()) for node in field["values"]]


def is_ready(pod):
    return condition(pod, "Ready").get("status") == "True"


def condition(obj, kind):
    return next((found for found in obj["status"].get("conditions") or [] if found["type"] == kind), {})
