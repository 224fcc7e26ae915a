import json

import pytest
import yaml

from tests.support.scripted_image import scripted_base
from topstitch.errors import InputError
from topstitch.oci.config import Config
from topstitch.recipe.profile_model import Profile
from topstitch.smoke.arguments import refuse_dropped_arguments


def judge(entrypoint, /, **keys):
    config = Config(json.dumps({"config": {"Entrypoint": entrypoint}}).encode())
    try:
        refuse_dropped_arguments(Profile.model_validate({"args": "m --port 1", **keys}), config)
    except InputError as error:
        return error.problems[0].message.partition("would drop the profile's ")[2][:6]
    return None


@pytest.mark.parametrize(
    ("entrypoint", "keys", "dropped"),
    [
        (["bash", "-c", "vllm serve"], {}, "`args`"),
        (["/bin/sh", "-c", "exec vllm serve $MODEL"], {}, "`args`"),
        (["tini", "--", "bash", "-o", "pipefail", "-lc", "vllm serve", "--"], {}, "`args`"),
        (["bash", "-c", 'vllm serve "$@"'], {}, "first "),
        (["bash", "-c"], {}, "`args`"),
        (["bash", "-O", "extglob", "-c", "vllm serve"], {}, "`args`"),
        (["sh", "-c", "vllm serve $1", "--"], {}, "`args`"),
        (["sh", "-c", "vllm serve $1 $2 $3", "--"], {}, None),
        (["sh", "-c", "vllm serve --host $(hostname -I | awk '{print $1}')", "-"], {}, "`args`"),
        (["bash", "-c", "--", 'exec vllm serve "$@"', "_"], {}, None),
        (["bash", "-c", "-l", 'exec vllm serve "$@"', "_"], {}, None),
        (None, {"entrypoint": ["sh", "-c", "vllm serve"]}, "`args`"),
        (["bash", "-c", 'vllm serve "$@"', "--"], {}, None),
        (["bash", "-c", 'vllm serve "$0" "${@}"'], {}, None),
        (["bash", "-c"], {"args": ["vllm serve m"]}, None),
        (["bash", "-c", "vllm serve"], {"args": []}, None),
        (["bash", "-c", "vllm serve"], {"entrypoint": ["vllm", "serve"]}, None),
        (["bash", "/launch.sh", "-c", "config"], {}, None),
        (["python3", "-c", "serve()"], {}, None),
    ],
)
def test_which_arguments_a_shell_drops(entrypoint, keys, dropped):
    assert judge(entrypoint, **keys) == dropped


@pytest.mark.parametrize("passed", ["", ' "$@"'])
def test_the_remedy_keeps_what_the_entrypoint_sources(passed):
    own = ["bash", "-c", f". /opt/setvars.sh && vllm serve{passed}"]
    config = Config(json.dumps({"config": {"Entrypoint": own}}).encode())
    with pytest.raises(InputError) as refused:
        refuse_dropped_arguments(Profile(args="m"), config)

    advised = yaml.safe_load(refused.value.problems[0].remedy.split("`")[1])

    assert advised == {"entrypoint": [*own[:2], '. /opt/setvars.sh && vllm serve "$@"', "--"]}
    assert judge(own, **advised) is None


@pytest.mark.parametrize("command", ["publish", "sweep", "run"])
def test_they_are_refused_by_every_command(project, docker, command):
    scripted_base(project, Entrypoint=["sh", "-c", "python3 /srv/start.py"])
    project.recipe(profiles={"p": {"args": "--fault exit"}}, smoke={"serve": "p"})

    flags = ["--profile", "p"] if command == "run" else []
    assert "would drop" in project.run(command, *flags, expect=2).stderr


def test_a_serve_test_starts_with_empty_kernel_caches(project, docker):
    show = "print('cache', os.listdir(os.environ['FLASHINFER_WORKSPACE_BASE']))"
    scripted_base(project, prologue=show)
    profile = {"env": {"FLASHINFER_WORKSPACE_BASE": "/srv"}}
    project.recipe(profiles={"p": profile}, smoke={"serve": "p", "stdout": r"cache \[\]"})

    assert set(project.run("build").outcomes.values()) == {"passed"}
