"""Kernel launches, return shapes, subclasses, untyped objects, settings and compiled operators."""

import pytest

from tests.support.findings import CONFIG, checked, installed, listed, only_patch, overwriting
from tests.support.project import topstitch
from tests.support.python_images import debian_python


def places(patch):
    return [" ".join(each.split()[:3]) for each in listed(patch)]


TRITON = installed(
    "triton",
    {
        "triton/__init__.py": """
            class JITFunction[T]:
                def __getitem__(self, grid) -> T: ...
            def jit[T](fn: T) -> JITFunction[T]: ...
            def autotune(configs, key): ...
            def heuristics(values): ...
            class Config:
                def __init__(self, kwargs, num_warps=4): ...
        """,
        "triton/backends/amd/compiler.py": "class HIPOptions:\n    waves_per_eu: int = 0\n",
    },
)
KERNELS = """
    import triton

    @triton.jit
    def scale(x, n, BLOCK, MASKED=False): ...

    @triton.heuristics({"EVEN": lambda args: True})
    @triton.autotune([triton.Config({"BLOCK": size}) for size in (1, 2)], key=["n"])
    @triton.jit
    def tuned(x, n, BLOCK, EVEN): ...
"""
LAUNCHES = """
    from shop import kernels
    from shop.kernels import scale, tuned

    def sound(x, grid, args, options):
        scale[(1,)](x, 1, BLOCK=2, num_warps=8, waves_per_eu=2)
        tuned[grid](x, 1)
        scale[grid](*args, **options)
        launch = scale[grid]
        launch(x, 1, 2, num_stages=2)

    def broken(x, grid):
        scale[grid](x, 1, BLOCK=2, WIDE=True)
        kernels.scale[grid](x, BLOCK=2)
        tuned[grid](x)
        constants = dict(BLOCK=2, DEEP=1)
        scale[grid](x, 1, **constants)
        scale[grid](x, 1, 2, buffered=True)
"""


def test_a_launch_takes_the_kernels_parameters_and_the_compilers_options(project):
    base = {"shop/kernels.py": KERNELS, "shop/till.py": ""}

    assert listed(checked(project, base, {"shop/till.py": LAUNCHES}, TRITON)) == [
        "error bad-call shop/till.py:12 the kernel `scale` takes no `WIDE`",
        "error bad-call shop/till.py:13 the kernel `scale` requires `n`",
        "error bad-call shop/till.py:14 the kernel `tuned` requires `n`",
        "error bad-call shop/till.py:16 the kernel `scale` takes no `DEEP`",
        "warning bad-call shop/till.py:17 the kernel `scale` takes no `buffered`, "
        "and Triton here has no such option",
    ]


def test_a_changed_kernel_breaks_only_the_launches_that_fitted(project):
    base = {"shop/kernels.py": KERNELS, "shop/till.py": LAUNCHES.partition("    def broken")[0]}
    after = {"shop/kernels.py": KERNELS.replace("x, n, BLOCK, EVEN", "x, n, m, BLOCK, EVEN")}

    assert places(checked(project, base, after, TRITON)) == ["error bad-call shop/till.py:6"]


def test_callable_annotations_and_quoted_types_bind_nothing(project):
    code = """
        import functools
        from typing import TYPE_CHECKING, Callable, cast
        if TYPE_CHECKING:
            from shop.kinds import Shop

        def quiet(text): ...

        def f(hook: Callable[[int], None], x):
            functools.partial(hook, loud=True)
            hook(cast("Shop", x), loud=True)
            functools.partial(quiet, loud=True)
    """
    base = {"shop/kinds.py": "class Shop: ...", "shop/till.py": ""}

    assert places(checked(project, base, {"shop/till.py": code})) == [
        "error bad-call shop/till.py:11"
    ]


@pytest.mark.parametrize("mark", ['"#"', "')'", '"""\ndef cut"""'])
def test_no_string_in_a_default_hides_a_parameter(project, mark):
    cut = f"def cut(text, mark={mark}, strict=False): ...\n"
    base = {"shop/text.py": cut, "shop/till.py": "from .text import cut\ncut('', strict=True)\n"}

    patch = checked(project, base, {"shop/text.py": cut.replace(", strict=False", "")})

    assert places(patch) == ["error bad-call shop/till.py:2"]


SCALES = """
    def weigh(item):
        def unit():
            return "g"
        return 1, unit()

    class Scale:
        async def read(self):
            return 1, 2
"""
WEIGHING = """
    from shop import scales
    from shop.scales import Scale, weigh

    async def f(item, scale: Scale, other):
        grams, unit = weigh(item)
        both = scales.weigh(item)
        grams, unit = both
        grams, *rest = weigh(item)
        low, high = await scale.read()
        low, high = await other.read()
"""


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("1, unit()", "1, unit(), 3", ["error 5", "error 6"]),
        ("1, unit()", "(1, 2, 3) if item else (1, 2)", []),
        ("1, 2", "1, 2, 3", ["error 9", "warning 10"]),
    ],
)
def test_callers_unpack_as_many_values_as_a_function_returns(project, old, new, expected):
    base = {"shop/scales.py": SCALES, "shop/till.py": WEIGHING}

    patch = checked(project, base, {"shop/scales.py": SCALES.replace(old, new)})

    assert ["{severity} {line}".format(**each) for each in patch["findings"]] == expected
    assert all("returns 3 values, but 2 are" in each for each in listed(patch))


RUNNER = """
    from abc import ABC, abstractmethod

    class Runner(ABC):
        def load(self, path, lazy=False):
            return path, 1

        def start(self):
            path, size = self.load("model", lazy=True)
"""
VENDOR = """
    from shop.runner import Runner

    class VendorRunner(Runner):
        def load(self, path, lazy=False):
            return path, 2
"""


def on_two_layers(project, lower, upper, after):
    """The patch's JSON, which must be the same whichever of two packages lies on top."""
    layers, found = [installed(*lower), installed(*upper)], []
    before = {**lower[1], **upper[1]}
    for order in (layers, layers[::-1]):
        project.base.image([debian_python(), *order], config=CONFIG)
        project.recipe(overwriting(project, "fix", before, after))
        found.append(only_patch(project))
    assert found[0] == found[1]
    return found[0]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (
            {"lazy=False": "lazy=False, strict=False", "lazy=True": "strict=True"},
            "warning bad-call shop/runner.py:8 `VendorRunner.load` in vendor.runner takes no `str",
        ),
        (
            {"path, 1": "path, 1, 2", "path, size =": "path, size, _ ="},
            "warning bad-call shop/runner.py:8 `VendorRunner.load` returns 2 values, but 3",
        ),
        (
            {"def start": "@abstractmethod\n        def start"},
            "error bad-call vendor/runner.py:3 `VendorRunner` cannot be instantiated",
        ),
    ],
)
def test_a_patch_to_a_class_is_held_to_the_vendors_subclass(project, changes, expected):
    runner = RUNNER
    for old, new in changes.items():
        runner = runner.replace(old, new)
    packages = ("vendor", {"vendor/runner.py": VENDOR}), ("shop", {"shop/runner.py": RUNNER})

    (found,) = listed(on_two_layers(project, *packages, {"shop/runner.py": runner}))

    assert found.startswith(expected)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (", lazy=False", "", "warning bad-call vendor/runner.py:4 `VendorRunner.load` takes no"),
        ("path, 2", "path, 2, 3", "warning bad-call shop/runner.py:8 `VendorRunner.load` returns"),
        ("path, 2", "self.unload()", "warning missing-attribute vendor/runner.py:5 `VendorRunner`"),
        ("path, 2", "super().warm()", "warning missing-attribute vendor/runner.py:5 the bases of"),
        ("path, 2", "super().load()", "error bad-call vendor/runner.py:5 no argument provided"),
    ],
)
def test_a_patch_to_a_plugin_is_held_to_its_host(project, old, new, expected):
    packages = ("shop", {"shop/runner.py": RUNNER}), ("vendor", {"vendor/runner.py": VENDOR})
    after = {"vendor/runner.py": VENDOR.replace(old, new)}

    (found,) = listed(on_two_layers(project, *packages, after))

    assert found.startswith(expected)


def test_a_parent_may_rely_on_its_subclass_under_a_test_of_its_mode(project):
    before = """
        class Proposer:
            def build(self, batch): ...
        class Eagle(Proposer):
            def __init__(self):
                self.depth = 1
        class Spark(Proposer):
            def __init__(self):
                self.depth = 2
            def build(self, batch, group): ...
    """
    calling = """def build(self, batch): ...
            def run(self, mode):
                if mode == "spark":
                    self.build(self.depth, group=1)"""
    after = before.replace("def build(self, batch): ...", calling).replace("depth = 1", "size = 1")

    assert listed(checked(project, {"shop/draft.py": before}, {"shop/draft.py": after})) == []


@pytest.mark.parametrize(
    ("importer", "count"),
    [
        ("if host_version > 2:\n    import shop.later", 0),
        ("IS_OLD = host_version < 3\nif not IS_OLD:\n    from shop import later", 0),
        ("NEW = True\nif host_version < 3:\n    NEW = False\nif NEW:\n    import shop.later", 0),
        ("NEW = True\nif id(1) < 3:\n    NEW = False\nif NEW:\n    import shop.later", 1),
        ("def f():\n    if host_version < 3:\n        return\n    from .later import Cart", 0),
        ("def f():\n    import shop.later\nif host_version > 2:\n    f()", 0),
        ("if host_version > 2:\n    print('shop.later:Cart')", 0),
        ("def f():\n    import shop.later\ntry:\n    f()\nexcept ImportError:\n    pass", 0),
        ("if host_version > 2:\n    import shop.later\nimport shop.later", 1),
    ],
)
def test_a_module_for_a_later_host_is_not_judged_if_nothing_else_imports_it(
    project, importer, count
):
    after = {
        "shop/later.py": "from host import Cart",
        "shop/till.py": f"host_version = 2\n{importer}",
    }

    patch = checked(project, {"shop/till.py": ""}, after, installed("host", {}))

    assert (len(patch["findings"]), len(patch["not_judged"])) == (count, 1 - count)


def test_a_method_of_an_untyped_object_must_exist_somewhere(project):
    code = """
        class Proposer:
            def __init__(self, model):
                self.model = model
            def run(self):
                self.model.embed().splitlines()
                self.model.causal()
                if hasattr(self.model, "mask"):
                    self.model.mask()
    """
    host = installed("host", {"host/model.py": "class Model:\n    def embed(self): ...\n"})

    assert listed(checked(project, {"shop/till.py": ""}, {"shop/till.py": code}, host)) == [
        "warning missing-attribute shop/till.py:6 none of the packages in use defines `causal`"
    ]


ENVS = """
    import functools, sys
    from typing import TYPE_CHECKING

    if TYPE_CHECKING:
        SHOP_PORT: int = 80

    variables = {
        "SHOP_PORT": lambda: 80,
        "SHOP_NEXT": lambda: int(sys.modules[__name__].SHOP_PORT),
    }

    def __getattr__(name):
        if name in variables:
            return variables[name]()
        raise AttributeError(name)

    def remember():
        global __getattr__
        __getattr__ = functools.cache(__getattr__)
"""
READS = "from shop import envs\nenvs.SHOP_PORT\n"
DECLARED = ENVS.replace("= 80\n", "= 80\n        SHOP_TLS: bool = False\n")
ADDED = "from shop.envs import variables\nvariables['SHOP_TLS'] = bool\n"


@pytest.mark.parametrize(
    ("after", "lines"),
    [
        ({"shop/till.py": f"{READS}envs.SHOP_TLS"}, [3]),
        ({"shop/till.py": f"{READS}envs.SHOP_TLS", "shop/envs.py": DECLARED}, [3]),
        ({"shop/envs.py": ENVS.replace('"SHOP_PORT"', '"SHOP_HOST"')}, [2]),
        ({"shop/till.py": f"{READS}envs.SHOP_TLS", "shop/plugin.py": ADDED}, []),
    ],
    ids=["unknown", "only declared", "removed", "added by a plug-in"],
)
def test_a_setting_must_be_in_the_table_that_getattr_reads(project, after, lines):
    patch = checked(project, {"shop/envs.py": ENVS, "shop/till.py": READS}, after)

    errors = [each for each in places(patch) if each.startswith("error")]
    assert errors == [f"error missing-attribute shop/till.py:{line}" for line in lines]


def test_a_lazy_package_must_have_a_name_in_some_file(project):
    stars = "".join(f"from .m{number} import *\n" for number in range(60))
    files = {"hub/__init__.py": f"import sys\n{stars}sys.modules[__name__] = sys\n"}
    hub = installed("hub", {**files, "hub/m1.py": "class Llama: ..."})

    patch = checked(
        project, {"shop/till.py": ""}, {"shop/till.py": "from hub import Llama, Yak"}, hub
    )

    assert listed(patch) == [
        "warning unresolved-import shop/till.py:1 `hub` has no `Yak` in any of its files"
    ]


def test_an_operator_must_be_in_the_binary_and_take_its_arguments(project):
    binary = b"\x7fELF\0fused_norm(Tensor! out, int[] sizes=[1, 2]) -> ()\0"
    code = """
        import torch
        torch.ops._C.fused_norm(1, sizes=[])
        torch.ops._C.norm(1)
        torch.ops._C.fused_norm(1, 2, 3)
        if hasattr(torch.ops._C, "later"):
            torch.ops._C.later()
    """
    base = {"shop/_C.abi3.so": binary, "shop/till.py": ""}
    torch = installed("torch", {"torch/__init__.py": "ops = eval('')"})

    assert listed(checked(project, base, {"shop/till.py": code}, torch)) == [
        "warning missing-attribute shop/till.py:3 _C.abi3.so has no operator `norm`, "
        "and a patch cannot compile one",
        "warning bad-call shop/till.py:4 the compiled operator `fused_norm` takes 2 positional "
        "arguments, not 3, and a patch cannot compile it",
    ]


def test_many_users_of_one_name_are_all_found_and_take_few_lines(project):
    user = "from shop.log import get\n\nlog = get(__name__)\n\ndef f():\n    return gone\n"
    base = {"shop/log.py": "def get(name): ...", **{f"shop/u{n}.py": user for n in range(320)}}

    patch = checked(project, base, {"shop/log.py": "def get(name, level): ..."})

    text = topstitch("check", project.file, expect=1).stdout
    assert (len(patch["findings"]), len(text.splitlines())) == (320, 6)
    assert "317 more places" in text


def test_a_method_may_be_defined_under_a_test(project):
    runner = RUNNER.replace("def load", "@abstractmethod\n        def load")
    nested = VENDOR.replace("def load", "if Runner:\n          def load")
    base = {"shop/runner.py": runner, "shop/vendor.py": VENDOR}

    assert listed(checked(project, base, {"shop/vendor.py": nested})) == []


def test_a_module_that_a_sibling_fills_is_not_judged(project):
    filling = "import npu\nfor name in dir(npu._C):\n    setattr(npu, name, None)\n"
    npu = installed("npu", {"npu/exports.py": filling})
    before = "import npu\nnpu.rms_norm\n"
    after = f"{before}npu.rms_norm()\nnpu.rope()\n"

    patch = checked(project, {"shop/till.py": before}, {"shop/till.py": after}, npu)

    assert (patch["findings"], patch["not_judged"]) == (
        [],
        ["`npu.rope`, which may be defined at run time"],
    )


@pytest.mark.parametrize(("replaced", "severity"), [("Runner", "warning"), ("Other", "error")])
def test_a_monkey_patch_of_the_same_class_may_make_a_call_bind(project, replaced, severity):
    hook = f"from shop import runner\nrunner.{replaced}.load = print\n"
    base = {"shop/runner.py": RUNNER, "shop/hook.py": hook}

    patch = checked(project, base, {"shop/runner.py": RUNNER.replace("lazy=True", "fast=True")})

    assert places(patch) == [f"{severity} bad-call shop/runner.py:8"]


def test_a_monkey_patch_may_give_a_dataclass_another_constructor(project):
    output = "from dataclasses import dataclass\n@dataclass\nclass Output:\n    ids: list\n"
    hook = "from shop import output\ncls = output.Output\ncls.__init__ = print\n"
    base = {"shop/output.py": output, "shop/hook.py": hook, "shop/till.py": ""}
    after = {"shop/till.py": "from shop.output import Output\nOutput([], drafts=[])\n"}

    assert places(checked(project, base, after)) == ["warning bad-call shop/till.py:2"]


@pytest.mark.parametrize(
    ("new", "severity"),
    [("def __new__(cls, *args, **kwargs): ...", "warning"), ("size = 0", "error")],
)
def test_a_class_may_make_a_subclass_that_takes_the_call(project, new, severity):
    base = {
        "shop/layers.py": f"class Layer:\n    {new}\n    def __init__(self, size): ...\n",
        "shop/fast.py": "from shop.layers import Layer\nclass Fast(Layer):\n"
        "    def __init__(self, *args, **kwargs): ...\n",
    }
    after = {"shop/till.py": "from shop.layers import Layer\nLayer(1, fused=True)\n"}

    assert places(checked(project, base, after)) == [f"{severity} bad-call shop/till.py:2"]


@pytest.mark.parametrize(
    ("importer", "count"),
    [
        ("def has():\n    return find_spec('turbo')\nif has():\n    print('shop.fast.Fast')", 0),
        ("def has():\n    return find_spec('turbo')\nimport shop.fast", 1),
        ("def has():\n    return find_spec('other')\nif has():\n    import shop.fast", 1),
    ],
)
def test_a_backend_for_an_optional_package_is_not_judged(project, importer, count):
    after = {
        "shop/fast.py": "from turbo import run",
        "shop/till.py": f"from importlib.util import find_spec\n{importer}",
    }

    patch = checked(project, {"shop/till.py": ""}, after)

    assert (len(patch["findings"]), len(patch["not_judged"])) == (count, 1 - count)


def test_a_replaced_class_is_known_under_another_name(project):
    base = {
        "shop/spec.py": "from dataclasses import dataclass\n@dataclass\nclass Spec:\n    a: int\n",
        "shop/hooks.py": "import shop.spec\nshop.spec.Spec = dict\n",
    }
    after = {"shop/till.py": "from shop.spec import Spec as Ours\nOurs(a=1, sparse=True)\n"}

    assert places(checked(project, base, after)) == ["warning bad-call shop/till.py:2"]


@pytest.mark.parametrize(("extra", "severity"), [("ignore", "warning"), ("forbid", "error")])
def test_a_pydantic_model_may_ignore_an_unknown_field(project, extra, severity):
    model = "from typing import dataclass_transform\n@dataclass_transform()\nclass BaseModel: ...\n"
    reply = f"class Reply(BaseModel):\n    model_config = dict(extra='{extra}')\n    text: str\n"
    base = {"shop/protocol.py": f"from pydantic import BaseModel\n{reply}"}
    after = {"shop/till.py": "from shop.protocol import Reply\nReply(text='', cost=1)\n"}

    patch = checked(project, base, after, installed("pydantic", {"pydantic/__init__.py": model}))

    assert places(patch) == [f"{severity} bad-call shop/till.py:2"]


@pytest.mark.parametrize(("receiver", "count"), [("language", 0), ("other", 1)])
def test_a_dependency_may_give_its_own_module_a_name(project, receiver, count):
    files = {"kit/language.py": "", "kit/vendor/extras.py": f"{receiver}.cut = len\n"}
    # So many that the image is too large to be searched whole.
    files |= {f"kit/unrelated{number}.py": "" for number in range(600)}
    after = {"shop/till.py": "import kit.language as kl\nkl.cut('')\n"}

    patch = checked(project, {"shop/till.py": ""}, after, installed("kit", files))

    assert len(patch["findings"]) == count
