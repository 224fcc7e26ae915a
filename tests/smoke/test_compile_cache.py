"""A `cache_dir` among vLLM's arguments outranks the variable that empties its compile cache."""

from types import SimpleNamespace

import pytest

from topstitch.recipe.profile_model import Profile
from topstitch.smoke.servers import server_spec


@pytest.mark.parametrize(
    "args",
    [
        ["--compilation-config", '{"mode": 3, "cache_dir": "/old"}'],
        ['--compilation-config={"cache_dir":"/old"}'],
        ["-cc.cache_dir", "/old"],
        ["-c", "vllm serve --compilation-config.cache_dir=/old --port 1"],
    ],
)
@pytest.mark.parametrize("keep", [False, True])
def test_it_is_pointed_at_an_empty_folder(args, keep, tmp_path):
    args = [*args, "--hf-overrides", '{"cache_dir": "/models"}']
    profile = Profile(args=args, keep_compile_cache=keep)
    spec = server_spec(SimpleNamespace(image_id="", platform=None), profile, tmp_path)
    folder = "/old" if keep else spec.env["VLLM_CACHE_ROOT"]
    assert list(spec.args) == [word.replace("/old", folder) for word in args]
