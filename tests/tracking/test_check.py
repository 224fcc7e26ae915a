"""`topstitch check` over several bases."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.project import topstitch
from tests.tracking.releases import BUGGY, FIX, PATCHED, REWRITTEN, release

pytestmark = pytest.mark.usefixtures("no_docker")


def by_tag(run):
    return [
        (result["base"].partition("@")[0].rpartition(":")[2], result["patches"][0]["state"])
        for result in run.json["results"]
    ]


@pytest.fixture
def paging_host(registry, name):
    """The real registry, behind a front that lists two tags a page."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if "/tags/list" not in self.path:
                self.send_response(200 if self.path == "/v2/" else 307)
                self.send_header("Location", f"http://{registry.host}{self.path}")
                self.end_headers()
                return
            tags = [tag for tag in registry.tags(name) if tag > self.path.partition("last=")[2]]
            self.send_response(200)
            if tags[2:]:
                self.send_header("Link", f'</v2/{name}/tags/list?last={tags[1]}>; rel="next"')
            self.end_headers()
            self.wfile.write(json.dumps({"tags": tags[:2]}).encode())

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_newer_picks_the_family_from_a_registrys_pages(project, registry, paging_host, name):
    sources = {"0.26.0-b2": BUGGY, "0.26.0-b10": PATCHED, "0.26.0-b3": BUGGY}
    sources |= dict.fromkeys(["0.26.0-b1", "1.4", "latest", "0.27.0-b1-nightly"], REWRITTEN)
    for tag, source in sources.items():
        release(project, tag, source)
        registry.push(project.base, name, tag)
    project.recipe(project.patch("fix", FIX), base=f"{paging_host}/{name}:0.26.0-b2")

    assert by_tag(project.run("check", "--newer")) == [
        ("0.26.0-b2", "applied"),
        ("0.26.0-b3", "applied"),
        ("0.26.0-b10", "present"),
    ]
    assert not project.lock.exists()


@pytest.fixture
def four_releases(project):
    for tag, source in {"1.0": BUGGY, "1.1": PATCHED, "1.2": REWRITTEN, "1.3": None}.items():
        release(project, tag, source)
    rename = {"file": "app/core.py", "replace": "def answer", "with": "def reply"}
    project.recipe(
        project.patch("fix", FIX), {"patch": project.patch("old", rename), "versions": "<1.2"}
    )


def test_the_table_and_the_notes_on_failures(project, four_releases):
    table, conflict, missing = topstitch("check", project.file, "--newer", expect=1).stdout.split(
        f"\n\n{project.file} on "
    )
    assert table.splitlines() == [
        f"{project.file} on oci:../base",
        "  patch  1.0      1.1      1.2       1.3",
        "  fix    applied  present  conflict  missing",
        "  old    applied  applied  left out  left out",
    ]
    assert conflict.startswith("oci:../base:1.2@")
    assert "int('41')" in conflict
    assert "app/core.py" in missing


def test_the_table_as_markdown(project, four_releases):
    run = topstitch("check", project.file, "--newer", "--markdown", expect=1)
    assert "| fix | applied | present | conflict | missing |" in run.stdout.splitlines()
    assert "int('41')" in run.stderr


def test_a_conflict_decides_the_exit_code_even_after_an_unreadable_base(project, four_releases):
    gone, conflicting = (f"--base=oci:{project.base.path}:{tag}" for tag in ("9.9", "1.2"))
    topstitch("check", project.file, gone, expect=3)
    run = topstitch("check", project.file, gone, conflicting, expect=1)
    assert "  fix    error  conflict" in run.stdout
    assert "holds no image 9.9" in run.stderr


def test_each_base_is_checked_once(project, four_releases):
    project.recipe("../patches/fix", base=["oci:../base:1.0", "oci:../base:1.1"])
    tags = [tag for tag, _ in by_tag(project.run("check", "--newer", expect=1))]
    assert tags == ["1.0", "1.1", "1.2", "1.3"]


def test_a_tag_without_a_version_needs_the_recipes_pattern(project):
    for tag in ("latest", "r10", "r9", "r9-debug"):
        release(project, tag)
    project.recipe(project.patch("fix", FIX), base="oci:../base:latest")
    refused = project.run("check", "--newer", expect=2)
    assert "newer_tags" in refused.result["errors"][0]["remedy"]

    project.recipe("../patches/fix", base="oci:../base:latest", newer_tags=r"r\d+")
    assert [tag for tag, _ in by_tag(project.run("check", "--newer"))] == ["latest", "r9", "r10"]
