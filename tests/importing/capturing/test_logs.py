"""`capture --log`."""

import json

import pytest
import yaml

from tests.support.authoring import built, release, users_files
from tests.support.images import SITE
from tests.support.torch_base import sym_int4

SOURCE = sym_int4().replace("import torch\n\nfrom vllm.logger import init_logger", "import logging")
SOURCE = SOURCE.replace("init_logger", "logging.getLogger")
LINE = SOURCE.partition("logger.info_once(\n")[0].count("\n") + 1
TRACEBACK = f"""\
torch._dynamo.exc.Unsupported: logging.Logger method not supported for non-export cases

from user code:
   File "{SITE}/app/model.py", line 9, in forward
    x = self.method.apply(weight, x)
  File "{SITE}/app/core.py", line {LINE}, in apply
    logger.info_once(

Set TORCHDYNAMO_VERBOSE=1 for the internal stack trace
"""
FORMS = {
    "plain": "{}\n".format,
    "vLLM": "\033[0;36m(EngineCore_DP0 pid=7)\033[0;0m ERROR 03:04:05 [core.py:9] {}\n".format,
    "from a page": lambda line: f"{line}\n".replace(" ", "\xa0"),
    "Compose, CRLF": "llm-1  | (Worker pid=8) {}\r\n".format,
    "Docker's file": lambda line: json.dumps({"log": f"{line}\n", "stream": "stderr"}) + "\n",
}


@pytest.fixture(autouse=True)
def _base(project, no_docker):
    release(project, "1.0", SOURCE)
    project.recipe()


@pytest.mark.parametrize("form", FORMS)
def test_every_logging_call_of_that_function_goes_and_no_other(project, form):
    log = project.write("server.log", "".join(map(FORMS[form], TRACEBACK.splitlines())) * 2)

    project.run("capture", "logging", "--log", log)

    (edit,) = yaml.safe_load((project.folder / "patches/logging/patch.yaml").read_text())["edits"]
    assert edit == {
        "file": "app/core.py",
        "remove_call": "logger.info_once",
        "within": "SymInt4LinearMethod.apply",
        "count": 2,
    }
    assert (built(project).count("logger.info_once"), "kernel" in built(project)) == (2, False)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("INFO: started\n", "shows no place"),
        (TRACEBACK.replace("logger.info_once(", "x.item()"), "no such logging call"),
        (TRACEBACK.replace("app/core", "other/core"), "does not have"),
    ],
)
def test_a_log_without_such_a_call_writes_nothing(project, text, said):
    before = users_files(project)

    done = project.run("capture", "b", "--log", project.write("server.log", text), expect=1)

    assert (said in done.stderr, users_files(project)) == (True, before)


def test_an_argument_that_may_have_an_effect_is_named(project):
    release(project, "1.0", SOURCE.replace('"batch"', "weight.pop()"))

    done = project.run("capture", "logging", "--log", project.write("server.log", TRACEBACK))

    assert any(note.startswith("`weight.pop()` on line") for note in done.json["notes"])
