"""Patches on the files of two real vLLM releases."""

import ast
import hashlib
import re
import tarfile
import zipfile
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
import yaml

from tests.support.edits import Files, Upstream, diff_edit, edited, unified
from tests.support.images import SITE, python_layer
from tests.support.project import image_files
from tests.support.tools import wheel
from topstitch.edits.remove_call import RemoveCall
from topstitch.edits.replace import Replace
from topstitch.edits.rewrite import Rewrite

pytestmark = pytest.mark.slow

OLD, NEW = "0.25.1", "0.26.0"


@cache
def sources(version):
    with zipfile.ZipFile(wheel(f"vllm=={version}")) as archive:
        names = (name for name in archive.namelist() if re.fullmatch(r"vllm/.*\.py", name))
        return {name: archive.read(name) for name in names}


def installed(files):
    return {f"{SITE}/{name}": data for name, data in files.items()}


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    repository = Upstream(tmp_path_factory.mktemp("vllm") / "repository", sources(OLD))
    repository.commit({**dict.fromkeys(sources(OLD)), **sources(NEW)})
    return repository


def test_each_changed_file_as_a_patch_of_its_own(project, history):
    # Without content ids, every hunk has to be found by its text.
    whole = re.sub(rb"(?m)^index .*\n", b"", history.git("diff", "base", "--diff-filter=M"))
    diffs = re.split(rb"(?m)^(?=diff --git )", whole)[1:]
    assert len(diffs) >= 200
    for at, diff in enumerate(diffs):
        project.write(f"patches/{at}.patch", diff)
    # The release's new files are left out, so much of the result is rightly found broken.
    allow = ["unresolved-import", "missing-attribute", "bad-call"]

    for version, command, state in (
        (NEW, ["check"], "present"),
        (OLD, ["publish", "--untested"], "applied"),
    ):
        project.base.image([installed(sources(version))], tag=version)
        project.recipe(
            {"patch": "../patches/*.patch", "allow": allow}, base=f"oci:../base:{version}"
        )
        done = project.run(*command)
        assert list(done.states.values()) == [state] * len(diffs)

    files = image_files(f"oci:{project.folder}/out@{done.result['digest']}")
    for name in sources(OLD).keys() & sources(NEW).keys():
        assert files.read(f"{SITE}/{name}") == sources(NEW)[name], name


def test_whole_release_as_one_diff_with_its_new_moved_and_deleted_files(history):
    edit = diff_edit(history.git("diff", "base", "-M"))
    files = Files(sources(OLD))
    for state in ("applied", "present"):
        outcome = files.apply(edit)
        assert outcome.state == state, outcome.notes
        for name in sources(OLD) | sources(NEW):
            assert files[name] == sources(NEW).get(name), name


def test_no_hunk_lands_in_its_twin_once_its_own_function_has_changed(history):
    whole = history.git("diff", "base", "--diff-filter=M").decode()
    states = Counter()
    for diff in re.split(r"(?m)^(?=diff --git )", re.sub(r"(?m)^index .*\n", "", whole))[1:]:
        header, *hunks = re.split(r"(?m)^(?=@@ )", diff)
        name = header.split()[2].removeprefix("a/")
        for text in hunks:
            edit, source = diff_edit(header + text), sources(OLD)[name]
            (hunk,) = edit.parsed.files[0].hunks
            if source.count(b"".join(hunk.old)) < 2:
                continue
            locations = Files({"vllm/__init__.py": "", name: source}).apply(edit).locations
            if not (locations and locations[0].also_matched):
                continue
            lines = source.splitlines(keepends=True)
            at = hunk.old_start + len(hunk.old) // 2
            lines[at] = lines[at].replace(b"\n", b"  # Changed upstream.\n")
            drifted = {"vllm/__init__.py": "", name: b"".join(lines)}
            held = replace(edit, locations={locations[0].hunk: locations})
            states[Files(drifted).apply(edit).state, Files(drifted).apply(held).state] += 1
    assert {with_lock for _, with_lock in states} == {"conflict"}
    assert states["applied", "conflict"]


@pytest.mark.parametrize("version", [OLD, NEW])
def test_the_replace_example_of_the_docs_changes_the_setting(version):
    page = (Path(__file__).parents[2] / "docs/patches.md").read_text()
    example = yaml.safe_load(page.partition("### replace\n\n```yaml")[2].partition("```")[0])
    file, old, new = (example["edits"][0][key] for key in ("file", "replace", "with"))
    settings = []
    for source in (
        sources(version)[file],
        edited(Replace(file, old, new), sources(version)[file])[1],
    ):
        exec(source, envs := {})
        settings.append(envs["__getattr__"]("VLLM_ENGINE_ITERATION_TIMEOUT_S"))
    assert settings == [60, 600]


def is_log_call(node):
    is_call = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
    return is_call and ast.unparse(node.value.func) == "logger.info_once"


class WithoutLogCalls(ast.NodeTransformer):
    def generic_visit(self, node):
        super().generic_visit(node)
        for field, value in ast.iter_fields(node):
            if isinstance(value, list) and any(map(is_log_call, value)):
                setattr(node, field, [s for s in value if not is_log_call(s)] or [ast.Pass()])
        return node


class WithGuardedLogCalls(ast.NodeTransformer):
    def visit_Expr(self, node):
        return ast.If(ast.Name("verbose", ast.Load()), [node], []) if is_log_call(node) else node


def test_syntax_edits_agree_with_pythons_own_tree():
    logging = {n: s.decode() for n, s in sources(OLD).items() if b" logger.info_once(" in s}
    assert len(logging) >= 50
    call = "logger.info_once($$$ARGS)"
    for name, source in logging.items():
        count = sum(map(is_log_call, ast.walk(ast.parse(source))))
        for edit, judge in (
            (RemoveCall(name, "logger.info_once", count=count), WithoutLogCalls),
            (Rewrite(name, call, f"if verbose:\n    {call}", count=count), WithGuardedLogCalls),
        ):
            outcome, text = edited(edit, source)
            assert outcome.state == "applied", outcome.notes
            assert ast.dump(ast.parse(text)) == ast.dump(judge().visit(ast.parse(source))), name
            is_near = isinstance(edit, RemoveCall) and re.search(r"logger\.info\(", text)
            assert edited(edit, text)[0].state == ("conflict" if is_near else "present"), name


def exported(docker, image, file):
    """Each path's attributes and content, as `docker export` gives them."""
    container = docker.api.create_container(image, ["true"])["Id"]
    try:
        with file.open("wb") as stream:
            stream.writelines(docker.api.export(container))
    finally:
        docker.api.remove_container(container)
    listing = {}
    with tarfile.open(file) as tar:
        for item in tar:
            data = item.isfile() and hashlib.file_digest(tar.extractfile(item), "sha256").digest()
            listing[f"/{item.name}"] = item.type, item.mode, item.uid, item.gid, item.linkname, data
    file.unlink()
    return listing


def test_container_differs_from_the_base_in_exactly_the_expected_files(
    project, registry, docker, name, tmp_path
):
    diffed, quieted = "vllm/envs.py", "vllm/platforms/cuda.py"
    bytecode = "vllm/__pycache__/envs.cpython-312.pyc"
    with zipfile.ZipFile(wheel(f"vllm=={OLD}")) as archive:
        members = {each: archive.read(each) for each in archive.namelist() if each[-1] != "/"}
    others = {bytecode: b"stale", bytecode.replace("envs", "logger"): b"kept"}
    project.base.image([python_layer(), installed({**members, **others})])
    base = registry.push(project.base, f"{name}/base")
    old, new = ({diffed: sources(version)[diffed].decode()} for version in (OLD, NEW))
    project.write("patches/envs.patch", unified(old, new))
    count = members[quieted].count(b"logger.info_once(")
    quiet = {"file": quieted, "remove_call": "logger.info_once", "count": count}
    image = f"{registry.host}/{name}/vllm"
    project.recipe("../patches/envs.patch", project.patch("quiet", quiet), base=base, image=image)

    published = project.run("publish")

    assert published.states == {"envs": "applied", "quiet": "applied"}
    assert set(published.outcomes.values()) == {"passed"}
    docker.api.pull(base)
    try:
        before = exported(docker, base, tmp_path / "base.tar")
        after = exported(docker, f"{image}:{published.result['tags'][0]}", tmp_path / "new.tar")
    finally:
        docker.api.remove_image(base)
    differing = {path for path in before | after if before.get(path) != after.get(path)}
    expected = (diffed, quieted, bytecode, f"vllm-{OLD}.dist-info/RECORD")
    assert differing == {f"{SITE}/{path}" for path in expected}
    assert f"{SITE}/{bytecode}" not in after
    assert after[f"{SITE}/{diffed}"][-1] == hashlib.sha256(sources(NEW)[diffed]).digest()
