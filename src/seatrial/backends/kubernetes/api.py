"""Calling the API server, with the official client and the user's own kubeconfig."""

import json
import os
import re
import time
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from seatrial.backends.base import NoAnswerError

Object = dict[str, Any]

_CONNECT_SECONDS, _READ_SECONDS, _LOG_SECONDS = 5, 30, 5
_EVENT_SECONDS = 2
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
GROUPS = {
    "jobs": "batch",
    "pytorchjobs": "kubeflow.org",
    "workloads": "kueue.x-k8s.io",
    "selfsubjectaccessreviews": "authorization.k8s.io",
}
"""The API group of each resource that is not in the core."""
_CLUSTER_SCOPED = ("nodes", "selfsubjectaccessreviews")
_KUEUE_VERSIONS = ("v1beta2", "v1beta1", "v1")
# Objects that are made at the same moment race to update their quota's count, and the loser is refused.
_QUOTA_IS_BUSY = re.compile(r"cannot be fulfilled on resourcequotas|status unknown for quota")


class RefusedError(NoAnswerError):
    """The server turned a request down. To a question about jobs, that is no answer either."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"Kubernetes says: {message}")
        self.status, self.message = status, message


class _Answer(NamedTuple):
    status: int
    data: bytes

    @property
    def message(self) -> str:
        try:
            return str(json.loads(self.data)["message"])
        except (ValueError, KeyError, TypeError):
            return self.data[:200].decode(errors="replace").strip()

    @property
    def wants_login(self) -> bool:
        """When a credential plugin fails, the client goes on with no name, and most servers then say 403."""
        return self.status == 401 or (self.status == 403 and "system:anonymous" in self.message)


class Api:
    """One namespace of one cluster. An empty context is the current one, and an empty namespace its own."""

    def __init__(self, context: str, namespace: str) -> None:
        self._wanted = context, namespace
        self._client: Any = None
        self._kueue_versions = list(_KUEUE_VERSIONS)
        """The one that answered last comes first."""
        self._events: tuple[float, list[Object]] = -float("inf"), []

    @cached_property
    def _place(self) -> tuple[str, str]:
        from kubernetes import config  # it takes half a second, which previews do not spend

        context, namespace = self._wanted
        has_kubeconfig = any(map(os.path.isfile, _kubeconfig().split(os.pathsep)))
        if not (context or has_kubeconfig) and _OWN_NAMESPACE.exists():
            return "", namespace or _OWN_NAMESPACE.read_text().strip()
        try:
            every, current = config.list_kube_config_contexts(_kubeconfig())
        except Exception as error:  # the client lets through whatever reading a broken file raises
            raise _unusable(error) from None
        contexts = {each["name"]: each["context"] for each in every}
        if (context := context or current["name"]) not in contexts:
            raise NoAnswerError(f"Your kubeconfig has no context {context!r}. It has: {', '.join(contexts)}.")
        return context, namespace or contexts[context].get("namespace") or "default"

    @property
    def context(self) -> str:
        return self._place[0]

    @property
    def namespace(self) -> str:
        return self._place[1]

    def _connect(self) -> Any:
        from kubernetes import client, config

        settings, context = client.Configuration(retries=False), self.context
        try:
            if context:
                config.load_kube_config(_kubeconfig(), context, settings, persist_config=False)
            else:
                config.load_incluster_config(settings)
        except Exception as error:
            raise _unusable(error) from None
        return client.ApiClient(settings)

    def call(self, method: str, path: str, body: Object | None = None, **query: object) -> bytes:
        """Send one request. `path` is a resource, as `pods` or `pods/NAME/log`. Raises NoAnswerError."""
        answer = self._send(method, path, body, query)
        if answer.wants_login:  # the credentials are read anew, since a token may have been renewed
            answer = self._send(method, path, body, query)
        if answer.status < 300:
            return answer.data
        if answer.wants_login:
            raise NoAnswerError("Kubernetes does not take your credentials. Log in again")
        if answer.status >= 500 or answer.status in (408, 429) or _QUOTA_IS_BUSY.search(answer.message):
            raise NoAnswerError(f"Kubernetes cannot answer now ({answer.status}: {answer.message})")
        raise RefusedError(answer.status, answer.message)

    def _send(self, method: str, path: str, body: Object | None, query: dict[str, object]) -> _Answer:
        from kubernetes.client import ApiException
        from urllib3.exceptions import HTTPError

        resource = path.partition("/")[0]
        root = f"/apis/{GROUPS[resource]}/{self._version(resource)}" if resource in GROUPS else "/api/v1"
        if resource not in _CLUSTER_SCOPED:
            root += f"/namespaces/{self.namespace}"
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        seconds = _LOG_SECONDS if path.endswith("/log") else _READ_SECONDS  # a lost node never answers
        client = self._client = self._client or self._connect()
        try:
            request = client.param_serialize(
                method,
                f"{root}/{path}",
                query_params=list(query.items()),
                header_params={"Content-Type": kind},
                body=body,
                auth_settings=["BearerToken"],
            )
            response = client.call_api(*request, _request_timeout=(_CONNECT_SECONDS, seconds))
            answer = _Answer(response.status, response.read())
        except (HTTPError, ApiException, OSError) as error:
            self._client = None  # its certificate may have expired, or the server moved
            words = " ".join(str(error.__cause__ or error).split())[:200]
            raise NoAnswerError(
                f"Kubernetes does not answer at {client.configuration.host} ({words})"
            ) from None
        if answer.wants_login:
            self._client = None
        return answer

    def _version(self, resource: str) -> str:
        return self._kueue_versions[0] if resource == "workloads" else "v1"

    def kueue_workloads(self, **query: object) -> list[Object]:
        """List them in whichever version the server has. With no Kueue, RefusedError has the status 404."""
        for _ in self._kueue_versions[1:]:
            try:
                return self.items("workloads", **query)
            except RefusedError as error:
                if error.status != 404:
                    raise
                self._kueue_versions = [*self._kueue_versions[1:], self._kueue_versions[0]]
        return self.items("workloads", **query)

    def items(self, resource: str, **query: object) -> list[Object]:
        items: list[Object] = json.loads(self.call("GET", resource, None, **query))["items"]
        return items

    def log(self, pod: str, container: str) -> bytes:
        """Return the end of a container's output, which the server fetches from its node."""
        return self.call("GET", f"pods/{pod}/log", container=container, tailLines=1000)

    def recent_events(self) -> list[Object]:
        """Return the namespace's events. They can be many, so one list serves for a moment."""
        if time.monotonic() - self._events[0] > _EVENT_SECONDS:
            self._events = time.monotonic(), self.items("events")
        return self._events[1]

    def create(self, manifest: Object, **query: object) -> Object:
        resource = f"{manifest['kind'].lower()}s"
        made: Object = json.loads(self.call("POST", resource, manifest, fieldValidation="Strict", **query))
        return made

    def delete(self, resource: str, found: Object, **options: object) -> None:
        """Delete this very object and what it owns, if it is still there."""
        metadata = found["metadata"]
        body = {"propagationPolicy": "Background", "preconditions": {"uid": metadata["uid"]}, **options}
        try:
            self.call("DELETE", f"{resource}/{metadata['name']}", body)
        except RefusedError as error:
            if error.status not in (404, 409):
                raise


def amount(text: object) -> Decimal:
    """Return the number that a quantity such as 500m or 200Gi stands for."""
    from kubernetes.utils import parse_quantity

    return Decimal(parse_quantity(text))


def _kubeconfig() -> str:
    return os.environ.get("KUBECONFIG") or str(Path.home() / ".kube/config")


def _unusable(error: Exception) -> NoAnswerError:
    # Only the first line: a YAML error goes on to quote the file, which holds credentials.
    words = str(error).partition("\n")[0].rstrip(".")
    return NoAnswerError(
        f"The kubeconfig {_kubeconfig()} cannot be used ({words}). "
        "Set KUBECONFIG to one that works with kubectl"
    )
