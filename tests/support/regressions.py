"""Bases with a small server and its dependencies, and histories, in which to plant regressions."""

import subprocess

from tests.support.images import distribution, python_layer

ENTRYPOINT = {"Entrypoint": ["python3", "-m", "app"]}


def release(project, tag, *packages, config=None):
    """Write a base from the entries of distributions and other files."""
    files = {path: data for package in packages for path, data in package.items()}
    return project.base.image([python_layer(), files], tag, {**ENTRYPOINT, **(config or {})})


def library(name, version, source="VALUE = 1\n", requires=()):
    metadata = "".join(f"Requires-Dist: {each}\n" for each in requires)
    return distribution(name, {f"{name}/__init__.py": source}, version, metadata=metadata)


def server(version, more=None, **modules):
    files = {f"app/{name}.py": text for name, text in {"__init__": "", **modules}.items()}
    return distribution("app", {"app/__main__.py": "", **files, **(more or {})}, version)


def smoke(code, name="answer"):
    return [{"name": name, "run": ["python3", "-B", "-c", code]}]


def write_history(folder, commits):
    """Make a repository of (subject, changed files, tag or None), and return the hashes."""
    stream = b""
    for number, (subject, files, tag) in enumerate(commits, 1):
        stream += b"commit refs/heads/main\nmark :%d\n" % number
        stream += b"committer Test <test@localhost> %d +0000\n" % (1_700_000_000 + number)
        stream += b"data %d\n%b\n" % (len(subject), subject.encode())
        for path, text in files.items():
            data = text.encode() if isinstance(text, str) else text
            stream += b"M 644 inline %b\ndata %d\n%b\n" % (path.encode(), len(data), data)
        stream += b"reset refs/tags/%b\nfrom :%d\n" % (tag.encode(), number) if tag else b""
    git = ["git", "-C", str(folder)]
    subprocess.run(["git", "init", "--quiet", "--bare", "-b", "main", str(folder)], check=True)
    subprocess.run([*git, "fast-import", "--quiet"], input=stream, check=True)
    return subprocess.check_output([*git, "rev-list", "--reverse", "main"], text=True).split()
