from types import SimpleNamespace

from topstitch.bases.reader import BaseReader
from topstitch.oci.reference import Reference, parse_argument
from topstitch.progress import SILENT
from topstitch.registry.repository import Repository
from topstitch.runners.kubernetes import runner as kubernetes
from topstitch.runners.settings import RunnerSettings
from topstitch.store.cache import Cache


def test_only_the_searchs_own_images_are_deleted(project, registry, name, monkeypatch):
    monkeypatch.setattr(kubernetes, "Cluster", lambda *_: SimpleNamespace(check_access=tuple))
    runner = kubernetes.KubernetesRunner(RunnerSettings(name="kubernetes"), SILENT)
    reader, destination = BaseReader(Cache.default(), SILENT), Reference(registry.host, name)
    staged = {}
    for tag, search in (("done", "ours"), ("kept", "ours"), ("other", "theirs")):
        project.base.image([{"file": tag}], tag, {"Labels": {"search": search}})
        (image,) = reader.open(parse_argument(f"oci:{project.base.path}:{tag}")).images.images
        staged[tag] = runner.stage(image, destination)

    runner.remove_staged("search=ours", [staged["kept"]])

    held = [
        tag for tag, it in staged.items() if Repository(destination).digest_of(it.split("@")[1])
    ]
    assert held == ["kept", "other"]
