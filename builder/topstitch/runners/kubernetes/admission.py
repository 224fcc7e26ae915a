"""What a namespace demands of every pod, as learnt from the pods that it refused.

The shipped Role may not read quotas or the namespace's labels, and a refusal names both.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Self

from kubernetes.utils import parse_quantity

from topstitch.oci.manifest import Json
from topstitch.runners.kubernetes.pod_fields import merged

# Enough to import vLLM with PyTorch in a few processes.
_DEFAULTS = {
    "requests.cpu": "100m",
    "requests.memory": "256Mi",
    "limits.cpu": "2",
    "limits.memory": "8Gi",
}
_AMOUNT = re.compile(r"\b((?:requests\.|limits\.)?(?:cpu|memory))(?:=([\w.]+))?")
_QUOTA = re.compile(r"exceeded quota: .*requested: (.*), used: (.*), limited: (.*)")
_NOBODY = 65534  # Nearly every image has this user, and PyTorch looks up the user's name.
_RESTRICTED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


@dataclass(frozen=True)
class NamespaceRules:
    """What a namespace is known to require of pods: restricted security, and resources."""

    is_restricted: bool = False  # By Pod Security.
    # Defaults for containers that set none, keyed as in a quota, such as limits.cpu.
    resources: Mapping[str, str] = field(default_factory=dict)

    def after(self, refusal: str, *, is_last_try: bool) -> Self:
        """These rules, updated with what the cluster's message refusing a pod reveals.

        Resources shrink to fit a quota's total or, on the last try, what is left of it.
        """
        if 'violates PodSecurity "restricted' in refusal:
            return replace(self, is_restricted=True)
        if "must specify" in refusal:
            names = _amounts(refusal.partition("must specify")[2])
            # A limit alone would be the request too.
            needed = {*names, *(name.replace("limits", "requests") for name in names)}
            return replace(self, resources={n: _DEFAULTS[n] for n in needed} | dict(self.resources))
        if not (quota := _QUOTA.search(refusal)):
            return self
        _, used, limited = map(_amounts, quota.groups())
        resources = dict(self.resources)
        for name in limited.keys() & resources.keys():
            room = limited[name] - (used[name] if is_last_try else 0)
            if 0 < room < parse_quantity(resources[name]):
                resources[name] = f"{room.normalize():f}"
        return replace(self, resources=resources)

    def applied_to(self, pod: Json, image_user: str) -> Json:
        """A pod's spec with the resources and security settings that the rules require.

        What the profile sets is kept, even if the cluster will refuse it.
        """
        lists = [key for key in ("initContainers", "containers") if key in pod]
        pod = pod | {key: [self._container(each) for each in pod[key]] for key in lists}
        if not self.is_restricted:
            return pod
        context: Json = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
        pod = merged({"securityContext": context}, pod)
        own, *sidecars = pod["containers"]
        is_named = "runAsUser" in pod["securityContext"] | own["securityContext"]
        # The kubelet can tell only by a number that the image's user is not root.
        if not is_named and not re.match(r"0*[1-9]\d*(?::|$)", image_user):
            home = {"name": "HOME", "value": "/tmp"}
            own = merged({"securityContext": {"runAsUser": _NOBODY}, "env": [home]}, own)
        return {**pod, "containers": [own, *sidecars]}

    def _container(self, container: Json) -> Json:
        """A container with the limits, requests and security context that it lacks."""
        given = container.get("resources", {})
        limits, requests = dict(given.get("limits", {})), dict(given.get("requests", {}))
        for name in ("cpu", "memory"):
            if name in limits:
                continue
            if limit := self.resources.get(f"limits.{name}"):
                limits[name] = max(limit, requests.get(name, limit), key=parse_quantity)
            if request := self.resources.get(f"requests.{name}"):
                requests.setdefault(name, min(request, limit or request, key=parse_quantity))
        container = container | {"resources": given | {"limits": limits, "requests": requests}}
        return (
            merged({"securityContext": _RESTRICTED}, container) if self.is_restricted else container
        )


def changes_to_tell(asked: Json, admitted: Json) -> list[str]:
    """Warnings about changes to a pod's user and limits, which can affect a test's result."""
    before, after = asked["containers"][0], admitted["containers"][0]
    told = []
    if after["securityContext"].get("runAsUser") != before["securityContext"].get("runAsUser"):
        told.append(
            f"the namespace's Pod Security forbids root, so tests run as user {_NOBODY}; "
            "a profile's `user` chooses another"
        )
    if added := added_limits(asked, admitted):
        limits = " and ".join(f"{name}: {amount}" for name, amount in added.items())
        told.append(
            f"the namespace's quota needs limits, so tests that name none get {limits}; "
            "a profile sets its own under `kubernetes`"
        )
    return told


def added_limits(asked: Json, admitted: Json) -> dict[str, str]:
    """The limits that the main container has in `admitted` but not in `asked`."""
    own, limits = (pod["containers"][0]["resources"]["limits"] for pod in (asked, admitted))
    return {name: amount for name, amount in limits.items() if name not in own}


def _amounts(text: str) -> dict[str, Decimal]:
    """The resources in a quota's message. Its plain `cpu` and `memory` mean requests."""
    return {
        name if "." in name else f"requests.{name}": parse_quantity(amount or "0")
        for name, amount in _AMOUNT.findall(text)
    }
