"""`install` and `uninstall` with local wheels, which need neither an index nor Docker."""

import csv
import json

import pytest

from tests.support.images import SITE, Item, distribution, folder
from tests.support.python_images import SYSTEM_PATH, debian_python, venv
from tests.support.wheels import make_wheel
from topstitch.files.view import Kind, walk
from topstitch.python_env.records import record_hash

pytestmark = pytest.mark.usefixtures("no_docker")
VERSION = SITE.split("/python")[1].split("/")[0]
PYTHON = debian_python(VERSION) | venv("/opt/venv")
OLD = distribution(
    "lib", {"lib/__init__.py": "old", "lib/gone/x.py": "", "../../../bin/lib-old": "#!"}
)
OLD = {path.replace(f"{SITE}/../../..", "/opt/venv"): data for path, data in OLD.items()}
OLD[f"{SITE}/lib/gone/__pycache__/x.cpython-311.pyc"] = b"\0"


def local(project, *arguments, **options):
    return f"../wheels/{make_wheel(project.folder / 'wheels', *arguments, **options).name}"


def installed(files, site=SITE):
    return {p.removeprefix(f"{site}/") for p, e in walk(files, site) if e.kind is Kind.FILE}


def test_an_upgrade_leaves_exactly_what_its_record_lists(project):
    project.base.image([PYTHON, OLD])
    content = {
        "lib/__init__.py": "new",
        "lib/a,b.txt": "comma",
        "lib-2.0.data/scripts/tool": "#!python\nprint(1)\n",
        "lib-2.0.data/data/share/lib.txt": "data",
    }
    project.recipe(install=local(project, "lib", "2.0", content, scripts="lib = lib:cli.main"))

    files = project.built_files()

    rows = list(csv.reader(files.read(f"{SITE}/lib-2.0.dist-info/RECORD").decode().splitlines()))
    outside = {"../../../bin/lib", "../../../bin/tool", "../../../share/lib.txt"}
    assert {row[0] for row in rows} == installed(files) | outside
    for path, hashed, size in filter(lambda row: row[1], rows):
        data = files.read(f"{SITE}/{path}".replace(f"{SITE}/../../..", "/opt/venv"))
        assert (record_hash([data]), len(data)) == (hashed, int(size))
    assert files.names(f"{SITE}/lib") == ["__init__.py", "a,b.txt"]
    assert files.names("/opt/venv/bin") == ["lib", "python", "python3", "tool"]
    assert files.read("/opt/venv/bin/tool") == b"#!/opt/venv/bin/python3\nprint(1)\n"
    assert files.entry("/opt/venv/bin/lib").mode == files.entry("/opt/venv/bin/tool").mode == 0o755


def test_patches_go_on_top_of_the_package_layer(project):
    project.base.image([PYTHON, OLD])
    edit = {"file": "lib/__init__.py", "replace": "2.0", "with": "2.0+fix"}
    project.recipe(project.patch("fix", edit), install=local(project, "lib", "2.0"))

    files = project.built_files()

    patched = files.read(f"{SITE}/lib/__init__.py")
    assert patched == b"VERSION = '2.0+fix'\n"
    assert record_hash([patched]).encode() in files.read(f"{SITE}/lib-2.0.dist-info/RECORD")
    assert len(list(files.top_views())) == 4


def test_uninstall_leaves_no_folder_that_would_still_import(project):
    project.base.image([PYTHON, OLD])
    project.recipe(uninstall="LIB")

    files = project.built_files()

    assert files.names(SITE) == []
    assert files.entry("/opt/venv/bin/lib-old") is None


def test_uninstall_keeps_what_another_distribution_lists(project):
    cuda = distribution("triton", {"triton/__init__.py": "cuda", "triton/nvidia.py": ""})
    xpu = distribution("triton_xpu", {"triton/__init__.py": "xpu", "triton/intel.py": ""})
    project.base.image([PYTHON, cuda, xpu])
    project.recipe(uninstall=["triton", "triton-xpo"])
    assert "did you mean triton-xpu?" in project.run("check", expect=2).stderr
    project.recipe(uninstall=["triton", "long-gone"])

    said = project.run("check").stderr

    assert project.built_files().names(f"{SITE}/triton") == ["__init__.py", "intel.py"]
    assert "triton and triton-xpu wrote over 1 of each other's files" in said
    assert "long-gone is not in the image" in said


def test_a_record_cannot_remove_files_outside_the_environment(project):
    base = distribution("lib", {"lib.py": ""})
    base[f"{SITE}/lib-1.0.dist-info/RECORD"] += b"../../../../../etc/debian_version,,\n../../..,,\n"
    project.base.image([PYTHON, base])
    project.recipe(uninstall="lib")

    files = project.built_files()

    assert files.entry("/etc/debian_version")
    assert files.entry("/opt/venv/pyvenv.cfg")


def test_only_newly_unmet_requirements_are_reported(project):
    needs = ["lib<2", "extra-thing", "never", 'win; sys_platform == "win32"']
    server = distribution("server", {}, metadata="".join(f"Requires-Dist: {n}\n" for n in needs))
    project.base.image([PYTHON, OLD, server, distribution("extra_thing", {"thing.py": ""})])
    wheel = local(project, "lib", "2.0", metadata="Requires-Dist: fresh>=1\n")
    project.recipe(install=wheel, uninstall="extra-thing")

    result = project.run("check", expect=1).result

    assert result["unmet"] == [
        "lib 2.0 requires fresh>=1, but the image lacks it",
        "server 1.0 requires extra-thing, but the image lacks it",
        "server 1.0 requires lib<2, but the image has 2.0",
    ]
    assert [each["severity"] for each in result["findings"]] == ["error", "error", "warning"]


def test_what_a_required_extra_needs_is_reported_too(project):
    def dsl_needs(version):
        return f'Requires-Dist: dsl-libs=={version}; extra == "cu13"\n'

    server = distribution("server", {}, metadata="Requires-Dist: dsl[cu13]\n")
    dsl = distribution("dsl", {"dsl.py": ""}, metadata=dsl_needs("1.0"))
    project.base.image([PYTHON, server, dsl, distribution("dsl_libs", {"libs.py": ""})])
    unasked = 'Requires-Dist: other; extra == "cu12"\n'
    project.recipe(install=local(project, "dsl", "2.0", metadata=dsl_needs("2.0") + unasked))

    unmet = project.run("check", expect=1).result["unmet"]

    assert unmet == ["dsl 2.0 requires dsl-libs==2.0, but the image has 1.0"]


def test_of_two_listed_wheels_that_overlap_the_later_wins(project):
    project.base.image([PYTHON])
    project.recipe(install=[local(project, n, "1.0", {"dsl/core.py": n}) for n in ("libs", "cuda")])

    assert "cuda overwrites 1 file(s) of libs" in project.run("check").stderr
    assert project.built_files().read(f"{SITE}/dsl/core.py") == b"cuda"


def test_apts_copy_is_outranked_and_left_alone(project):
    apt = {"/usr/lib/python3/dist-packages/lib-1.0.egg-info": "Name: lib\nVersion: 1.0\n"}
    project.base.image([debian_python() | apt], config={"Env": [f"PATH={SYSTEM_PATH}"]})
    project.recipe(install=local(project, "lib", "2.0", scripts="lib = lib:main"))

    files = project.built_files()

    assert files.entry("/usr/local/lib/python3.12/dist-packages/lib/__init__.py")
    assert files.read("/usr/local/bin/lib").startswith(b"#!/usr/bin/python3\n")
    assert files.entry(*apt)
    project.recipe(uninstall="lib")
    assert "has no RECORD" in project.run("check", expect=2).stdout


def test_new_files_belong_to_the_environments_owner(project):
    project.base.image([PYTHON | {SITE: folder(owner=(1000, 1001))}])
    project.recipe(install=local(project, "lib", "2.0"))

    assert {(e.uid, e.gid) for _, e in walk(project.built_files(), SITE)} == {(1000, 1001)}


def test_each_platform_gets_the_local_wheel_that_fits(project):
    images = [project.base.image([PYTHON], None, architecture=a) for a in ("amd64", "arm64")]
    project.base.index(images)
    tags = ["cp38-abi3-manylinux2014_x86_64", "cp38-abi3-manylinux_2_28_aarch64"]
    project.recipe(install=[local(project, "lib", "2.0", tag=tag) for tag in tags])

    project.run("publish", "--untested")

    wheels = json.loads(project.lock.read_text())["bases"][0]["wheels"]
    assert {wheel["platform"]: wheel["filename"] for wheel in wheels} == {
        "linux/amd64": f"lib-2.0-{tags[0]}.whl",
        "linux/arm64": f"lib-2.0-{tags[1]}.whl",
    }


def test_locked_refuses_a_local_wheel_that_changed(project):
    project.base.image([PYTHON])
    project.recipe(install=local(project, "lib", "2.0"))
    first = project.run("publish", "--untested").result["digest"]
    assert project.run("publish", "--untested", "--locked").result["digest"] == first

    local(project, "lib", "2.0", {"lib.py": "rebuilt"})

    assert (
        "does not hold this wheel"
        in project.run("publish", "--untested", "--locked", expect=2).stdout
    )
    assert project.run("publish", "--untested").result["digest"] != first


def cut_short(project):
    entry = local(project, "new", "1.0")
    file = (project.file.parent / entry).resolve()
    file.write_bytes(file.read_bytes()[:100])
    return entry


BAD = {
    "would overwrite": lambda p: local(p, "fork", "1.0", {"lib/__init__.py": "fork"}),
    "outside the environment": lambda p: local(p, "new", "1.0", {"../../x.py": ""}),
    "../x would lie outside": lambda p: local(p, "new", "1.0", scripts="../x = a:b"),
    "is not a sound wheel": cut_short,
    "is not for Python": lambda p: local(p, "new", "1.0", tag="cp27-cp27m-win_amd64"),
    "listed twice": lambda p: ["lib==1.0", "Lib>=0.5"],
    "there is no ../x-1-py3-none-any.whl": lambda p: "../x-1-py3-none-any.whl",
    "is not a wheel's name": lambda p: p.write("recipes/x.whl", "").name,
    "pip's options do not belong": lambda p: "--no-deps lib",
    "one in each entry": lambda p: "lib==1 other==2",
    "several lines": lambda p: "file:///a-1-py3-none-any.whl\nfile:///b-1-py3-none-any.whl",
    "only wheels": lambda p: "git+https://example.com/lib.git",
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_entry_is_refused_with_its_place(message, project):
    project.base.image([PYTHON, OLD])
    project.recipe(install=BAD[message](project))

    refused = project.run("publish", "--untested", expect=2)

    assert message in refused.stdout
    assert "app.yaml" in refused.stdout
    assert not project.lock.exists()


def test_an_image_without_python_asks_for_it(project):
    project.base.image([{"/etc/hostname": Item("x")}])
    project.recipe(uninstall="lib")

    assert "Set `python`" in project.run("check", expect=2).stdout


@pytest.mark.parametrize(
    ("needs", "old", "new", "severity"),
    [
        (">=2", "2.0", "1.9", "error"),
        ("==2.0", "2.0", "1.9", "error"),
        ("~=2.1", "2.1", "2.0", "error"),
        ("==2.*", "2.0", "1.9", "error"),
        (">2", "3.0", "2.0", "error"),
        ("==2.0", "2.0", "2.1", "warning"),
        (">=1,<3", "2.0", "3.0", "warning"),
        ("!=1.9", "2.0", "1.9", "warning"),
        (">=2", "2.0", "2.0rc1", "warning"),
        (">=3", "1.0", "2.0", "warning"),  # The vendor's was too old already.
        (">=2", "2.0", "2.1", None),
    ],
)
def test_only_what_is_newly_too_old_is_an_error(project, needs, old, new, severity):
    server = distribution("server", {}, metadata=f"Requires-Dist: lib{needs}\n")
    project.base.image([PYTHON, server, distribution("lib", {}, version=old)])
    project.recipe(install=local(project, "lib", new))

    result = project.run("check", expect=int(severity == "error")).result

    assert [each["severity"] for each in result["findings"]] == ([severity] if severity else [])


def test_a_requirement_that_an_unbuilt_step_may_meet_is_no_error(project):
    project.base.image([PYTHON])
    wheel = local(project, "lib", "2.0", metadata="Requires-Dist: fresh\n")
    project.recipe(install=wheel, run="pip install fresh")

    assert [each["severity"] for each in project.run("check").result["findings"]] == ["warning"]


@pytest.mark.parametrize(
    ("new", "keys", "severities"),
    [
        ("2.0", {}, ["error"]),
        ("2.0", {"uninstall": "lib"}, []),
        ("2.0", {"allow": "replaced-build lib"}, ["warning"]),
        ("2.0+cu130", {}, ["warning"]),
        ("2.0+rocm7", {}, []),
    ],
)
def test_a_vendors_build_does_not_give_way_unasked(project, new, keys, severities):
    project.base.image([PYTHON, distribution("lib", {}, version="1.0+rocm6")])
    project.recipe(install=local(project, "lib", new), **keys)

    found = project.run("check", expect=int("error" in severities)).result["findings"]

    assert [(each["kind"], each["severity"]) for each in found] == [
        ("replaced-build", each) for each in severities
    ]
