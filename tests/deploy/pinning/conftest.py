import os

import pytest

from tests.support.tools import CACHE


@pytest.fixture(autouse=True)
def _tools_on_the_path(monkeypatch):
    monkeypatch.setenv("PATH", f"{CACHE / 'tools/bin'}{os.pathsep}{os.environ['PATH']}")
