"""A base image whose entrypoint is the scripted server, with a setting that a patch can change."""

from pathlib import Path

from tests.support import scripted_server
from tests.support.images import python_layer

START = """\
import os, signal, sys
from pathlib import Path
from scripted_server import serve_in_container

signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
REPLY = {reply!r}
{prologue}
serve_in_container(sys.argv[1:], reply=REPLY)
"""
MEND = {"file": "/srv/start.py", "replace": "REPLY = '!!!!'", "with": "REPLY = None"}


def scripted_base(project, reply=None, prologue="", **config):
    files = {
        "/srv/scripted_server.py": Path(scripted_server.__file__).read_text(),
        "/srv/start.py": START.format(reply=reply, prologue=prologue),
    }
    entrypoint = ["python3", "-u", "/srv/start.py"]
    return project.base.image([python_layer(), files], config={"Entrypoint": entrypoint, **config})
