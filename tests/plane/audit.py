"""The API server's own record of who wrote what."""

import json
from dataclasses import dataclass

POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "verbs": ["create", "update", "patch", "delete", "deletecollection"]}],
}


@dataclass(frozen=True)
class Write:
    """One attempt to write, whether or not it was accepted."""

    user: str
    verb: str
    resource: str  # With its subresource, as in "pods/eviction".
    namespace: str
    name: str
    status: int
    dry_run: bool

    @property
    def applied(self):
        return self.status < 300 and not self.dry_run


def read_writes(log, offset):
    lines = log.read_bytes()[offset:].split(b"\n")[:-1]  # The last line may be half written.
    return [_write(json.loads(line)) for line in lines]


def end_of(log):
    return log.read_bytes().rfind(b"\n") + 1


def _write(event):
    target = event["objectRef"]
    return Write(
        user=event["user"].get("username", ""),
        verb=event["verb"],
        resource=f"{target['resource']}/{target.get('subresource', '')}".rstrip("/"),
        namespace=target.get("namespace", ""),
        name=target.get("name", ""),
        status=event["responseStatus"]["code"],
        dry_run="dryRun=" in event["requestURI"],
    )
