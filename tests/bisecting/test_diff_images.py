from tests.support.images import SITE, distribution
from tests.support.project import topstitch
from tests.support.python_images import debian_python


def image(project, tag, version, python="3.12", kern="1", **config):
    site = f"/usr/local/lib/python{python}/dist-packages"
    files = {"app/__init__.py": "", "app/core.py": f"VALUE = {version}\n"}
    layer = {
        **debian_python(python),
        **distribution("My_App", files, version, site),
        **distribution("kern", {"kern.py": kern}, "1.0", site),
        "/var/lib/dpkg/status": f"Package: libc6\nStatus: install ok installed\nVersion: {tag}\n",
    }
    project.base.image([layer], tag, {"Env": ["PATH=/usr/bin"], **config})
    return f"oci:{project.base.path}:{tag}"


def test_config_packages_and_the_text_of_named_files(project, no_docker):
    old = image(project, "a", "1.0", python="3.11")
    new = image(project, "b", "2.0", kern="2", User="app")

    found = topstitch("diff", "--from", old, "--to", new, "app/core.py", "--json").result
    text = topstitch("diff", "--from", old, "--to", new, "my-app").stdout

    assert [tuple(each.values()) for each in (*found["packages"], *found["system_packages"])] == [
        ("kern", "1.0", "1.0"),
        ("my-app", "1.0", "2.0"),
        ("python", "3.11", "3.12"),
        ("libc6", "a", "b"),
    ]
    assert found["config"] == [{"name": "user", "old": None, "new": "app"}]
    assert [each["diff"].splitlines()[-2:] for each in found["files"]] == [
        ["-VALUE = 1.0", "+VALUE = 2.0"]
    ]
    assert "+VALUE = 2.0" in text
    assert "kern 1.0 -> 1.0 (other files)" in text
    assert "__init__.py\n" not in text.partition("\n\n")[0]


def test_mistakes_are_named(project):
    one = image(project, "a", "1.0")
    absent = topstitch("diff", "--from", one, "--to", one, f"{SITE}/absent.py", expect=2)
    assert "neither image has" in absent.stderr
    assert "--from and --to" in topstitch("diff", "--from", one, expect=2).stderr
