"""The connection to the API server. Bodies stay raw JSON: the client's own models are slow to build."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec
import urllib3
from kubernetes import client, config

from defrag.cluster.codec import decode, to_plain
from defrag.cluster.objects import Kind, Resource, Struct
from defrag.errors import ClusterError, InputError

R = TypeVar("R", bound=Resource)

_TIMEOUT_SECONDS = (5.0, 30.0)
_READ_ATTEMPTS = 4


class ApiError(ClusterError):
    def __init__(self, status: int, message: str) -> None:
        """`status` is 0 when no answer came, in which case a write may or may not have been applied."""
        super().__init__(message)
        self.status = status

    @property
    def transient(self) -> bool:
        # 401 too: a token that was just rotated is read again.
        return self.status in (0, 401, 408, 410, 429) or self.status >= 500


class _Failure(Struct):
    message: str = ""


def path(kind: Kind, namespace: str = "", name: str = "", *, version: str = "") -> str:
    root = f"/{'apis' if kind.group else 'api'}/{kind.api_version(version)}"
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    return f"{root}{scope}/{kind.plural}/{quote(name, safe='')}".rstrip("/")


class Api:
    def __init__(self, kubeconfig: Path | None = None, context: str | None = None) -> None:
        configuration = _configuration(kubeconfig, context)
        configuration.retries = False
        configuration.connection_pool_maxsize = 64  # One for each watch.
        self._client = client.ApiClient(configuration)
        self._client.user_agent = "gpu-defrag"

    def read(self, url: str, query: Mapping[str, str] | None = None) -> bytes:
        for attempt in range(_READ_ATTEMPTS - 1):
            try:
                return self.send("GET", url, query=query)
            except ApiError as error:
                if not error.transient or error.status == HTTPStatus.GONE:
                    raise
                time.sleep(0.25 * 2**attempt)
        return self.send("GET", url, query=query)

    def get(self, kind: type[R], name: str, namespace: str = "") -> R | None:
        try:
            return decode(self.read(path(kind.KIND, namespace, name)), kind)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    def create(self, resource: R) -> R:
        return self._write("POST", path(resource.KIND, resource.namespace), resource)

    def update(self, resource: R) -> R:
        """Fails with a conflict if the object has changed since it was read."""
        return self._write("PUT", path(resource.KIND, resource.namespace, resource.name), resource)

    def patch(self, resource: Resource, patch: dict[str, Any] | list[Any]) -> None:
        """A list is a JSON patch, and a mapping a merge patch."""
        media = f"application/{'json' if isinstance(patch, list) else 'merge'}-patch+json"
        self.send("PATCH", path(resource.KIND, resource.namespace, resource.name), patch, media=media)

    def send(
        self,
        method: str,
        url: str,
        body: object = None,
        *,
        query: Mapping[str, str] | None = None,
        media: str = "application/json",
    ) -> bytes:
        """One attempt."""
        with self._reaching():
            return bytes(self._open(method, url, body, query, media, _TIMEOUT_SECONDS).data)

    def watch(self, url: str, version: str, seconds: int) -> Iterator[bytes]:
        """The events after `version`, a line each, until the server ends the watch."""
        query = {"watch": "true", "resourceVersion": version, "allowWatchBookmarks": "true"}
        query["timeoutSeconds"] = str(seconds)
        with self._reaching(), self._open("GET", url, None, query, "", (5.0, seconds + 10.0)) as response:
            yield from response

    def _write(self, method: str, url: str, resource: R) -> R:
        body = to_plain(resource) | {"apiVersion": resource.KIND.api_version(), "kind": resource.KIND.name}
        return decode(self.send(method, url, body), type(resource))

    def _open(
        self,
        method: str,
        url: str,
        body: object,
        query: Mapping[str, str] | None,
        media: str,
        timeout: tuple[float, float],
    ) -> Any:
        headers = {"Accept": "application/json", "Accept-Encoding": "gzip"} | (
            {"Content-Type": media} if body is not None else {}
        )
        _, url, headers, _, _ = self._client.param_serialize(
            method, url, header_params=headers, auth_settings=["BearerToken"]
        )
        url += f"?{urlencode(query)}" if query else ""
        plain = None if body is None else to_plain(body)
        response = self._client.call_api(method, url, headers, plain, _request_timeout=timeout).response
        if response.status >= 300:
            raise ApiError(response.status, _explanation(response))
        return response

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (urllib3.exceptions.HTTPError, client.ApiException, OSError) as error:
            cause = " ".join(str(error.__cause__ or error).split())
            raise ApiError(0, f"no answer from {self._client.configuration.host}: {cause}") from error


def _explanation(response: Any) -> str:
    try:
        message = decode(response.data, _Failure).message
    except msgspec.DecodeError:
        message = ""  # A proxy's page.
    return f"{message or response.reason} (HTTP {response.status})"


def _configuration(kubeconfig: Path | None, context: str | None) -> Any:
    configuration = client.Configuration()
    named = str(kubeconfig) if kubeconfig else os.environ.get("KUBECONFIG")
    default = Path.home() / ".kube" / "config"
    if not (named or context or default.exists()):
        try:
            config.load_incluster_config(configuration)
        except config.ConfigException as error:
            raise InputError("no cluster found: give --kubeconfig, set KUBECONFIG, or use -f FILE") from error
        return configuration
    try:
        config.load_kube_config(named or str(default), context, configuration, persist_config=False)
    except Exception as error:  # The loader raises whatever a malformed file happens to cause.
        raise InputError(f"kubeconfig {named or default}: {' '.join(str(error).split())}") from error
    return configuration
