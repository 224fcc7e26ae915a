"""Where in a cluster the tests without a profile run."""

from collections.abc import Collection, Iterator
from typing import Any

from topstitch.recipe.profile_model import Profile

# The fields of a pod's spec that decide where it may run, and whether its image can be pulled.
_PLACING = (
    "affinity",
    "imagePullSecrets",
    "metadata",
    "nodeName",
    "nodeSelector",
    "priorityClassName",
    "schedulerName",
    "securityContext",
    "serviceAccountName",
    "tolerations",
)
# The fields of a container's `securityContext` that a namespace's policy may require.
_CONFINING = (
    "allowPrivilegeEscalation",
    "runAsGroup",
    "runAsNonRoot",
    "runAsUser",
    "seccompProfile",
)


def pod_placing(profiles: Collection[Profile]) -> dict[str, object]:
    """Build the pod fields that schedule the tests that have no profile.

    They come from the first profile with `kubernetes`, plus tolerations for all GPU resources.
    """
    pod = next((profile.kubernetes for profile in profiles if profile.kubernetes), {})
    placing = {key: pod[key] for key in _PLACING if key in pod}
    # A cluster lets only pods that ask for a GPU into a tainted GPU pool, and these ask for none.
    resources = dict.fromkeys(name for profile in profiles for name in _gpu_resources(profile))
    if tolerations := [{"key": name, "operator": "Exists"} for name in resources]:
        placing["tolerations"] = [*_entries(pod.get("tolerations")), *tolerations]
    for container in _own_containers(pod):
        if isinstance(context := container.get("securityContext"), dict):
            confining = {key: context[key] for key in _CONFINING if key in context}
            placing["containers"] = [{"securityContext": confining}]
    return placing


def _gpu_resources(profile: Profile) -> Iterator[str]:
    """Yield the Kubernetes resources, such as nvidia.com/gpu, that a profile asks for."""
    if profile.gpus or profile.gpu_resource:
        yield profile.gpu_resource or "nvidia.com/gpu"
    for container in _own_containers(profile.kubernetes):
        for resources in _entries(container.get("resources")):
            yield from (
                name for each in _entries(resources.get("limits")) for name in each if "/" in name
            )


def _own_containers(pod: dict[str, Any]) -> list[dict[str, Any]]:
    """The pod's `containers` entries that configure the server: those that name no `image`."""
    return [each for each in _entries(pod.get("containers")) if "image" not in each]


def _entries(value: object) -> list[dict[str, Any]]:
    """The mappings in a list, or one mapping. The runner reports values of another shape."""
    return [
        each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)
    ]
