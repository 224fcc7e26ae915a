"""Code that looks broken and runs, beside its twin that fails. Python itself says which does."""

import subprocess
import sys
from textwrap import dedent

import pytest

from tests.support.findings import checked, installed, listed

HOST = """
    class Table:
        def fill(self, rows): ...
        def sizes(self):
            return 1, 2
    class Batch:
        def __init__(self):
            self.table = Table()
    class Layer:
        def __init__(self, size): ...
        def load(self): ...
    def reduce(values): ...
"""

# Each case is `shop/till.py`, other files, and a text whose removal makes the code fail.
CASES = {
    "an attribute holds an unrelated class": (
        """
        from shop.small import SmallBatch
        from host import Batch
        def run(batch: Batch):
            batch.table.fill(1, 2)
        run(SmallBatch())
        """,
        {
            "shop/small.py": """
            class SmallTable:
                def fill(self, rows, *more): ...
            class SmallBatch:
                table = SmallTable()
            """
        },
        ", *more",
    ),
    "an unrelated class returns more values": (
        """
        from shop.small import SmallTable
        from host import Table
        def run(table: Table):
            a, b, c = table.sizes()
        run(SmallTable())
        """,
        {"shop/small.py": "class SmallTable:\n    def sizes(self):\n        return 1, 2, 33\n"},
        ", 33",
    ),
    "a method is given to another class": (
        """
        class Real:
            def step(self, *more): ...
        class Patch:
            def step(self): ...
            def run(self):
                self.step(1)
        Real.run = Patch.run
        Real().run()
        """,
        {},
        ", *more",
    ),
    "super() reaches a subclass's further base": (
        """
        from host import Layer
        class Lazy(Layer):
            def load(self):
                super().load(1)
        class Sharded(Layer):
            def load(self, *more): ...
        class Both(Lazy, Sharded): ...
        Both(1).load()
        """,
        {},
        ", *more",
    ),
    "a base class is replaced": (
        """
        import shop.hooks
        from host import Layer
        class Dense(Layer):
            def __init__(self):
                super().__init__(1, fused=True)
        Dense()
        """,
        {
            "shop/hooks.py": """
            import host
            class Fused:
                def __init__(self, size, fused): ...
            host.Layer = Fused
            """
        },
        "host.Layer = Fused",
    ),
    "a decorator replaces the constructor": (
        """
        from shop.compiling import compiled
        @compiled
        class Model:
            def __init__(self): ...
        Model(prefix="")
        """,
        {
            "shop/compiling.py": """
            def compiled(cls):
                cls.__init__ = lambda self, **options: None
                return cls
            """
        },
        "cls.__init__ = lambda self, **options: None",
    ),
    "a base rewrites its subclasses": (
        """
        from shop.config import Config
        class Small(Config): ...
        Small(size=1)
        """,
        {
            "shop/config.py": """
            class Config:
                def __init__(self): ...
                def __init_subclass__(cls):
                    pass; cls.__init__ = lambda self, **options: None
            """
        },
        "cls.__init__ = lambda self, **options: None",
    ),
    "a dependency's plug-in replaces a function": (
        "import host, host_npu\nhost.reduce([], group=1)",
        {"host_npu/__init__.py": "import host\nhost.reduce = lambda *a, **k: None\n"},
        "host.reduce = lambda *a, **k: None",
    ),
    "a function rebinds another": (
        "from shop import log\nlog.start()\nlog.write('', flush=True)",
        {"shop/log.py": "def write(text): ...\ndef start():\n  global write; write = print\n"},
        "global write; ",
    ),
    "a loop sets names on a module": (
        "import shop.hooks\nfrom host import gather",
        {"shop/hooks.py": "import host\nfor name in ['gather']:\n  pass; setattr(host, name, 1)\n"},
        "setattr(host, name, 1)",
    ),
    "a name is hidden from type checkers": (
        "from shop.compat import Later",
        {"shop/compat.py": "import typing\nif not typing.TYPE_CHECKING:\n  pass; Later = 1\n"},
        "Later = 1",
    ),
    "a decorator adds to __all__": (
        "from shop.api import tax",
        {
            "shop/api.py": "from shop.rates import *\n",
            "shop/rates.py": """
            __all__ = []
            def public(function):
                __all__.append(function.__name__)
                return function
            @public
            def tax(): ...
            """,
        },
        "__all__.append(function.__name__)",
    ),
    "a stand-in takes a module's place": (
        "import shop.hooks\nfrom host.ops import sqrt",
        {
            "host/ops.py": "",
            "shop/hooks.py": "import math, sys\nsys.modules.setdefault('host.ops', math)\n",
        },
        "sys.modules.setdefault('host.ops', math)",
    ),
    "a dependency registers a package": (
        "import host_npu\nimport air",
        {"host_npu/__init__.py": "import sys\nsys.modules['air'] = sys\n"},
        "sys.modules['air'] = sys",
    ),
    "a name is made a built-in one": (
        "import shop.hooks\ntranslate('')",
        {"shop/hooks.py": "import builtins\nbuiltins.translate = str\n"},
        "builtins.translate = str",
    ),
    "a function's code runs among other globals": (
        """
        import host
        def faster(values):
            return Table()
        host.reduce.__code__ = faster.__code__; faster = host.reduce
        faster([])
        """,
        {},
        "host.reduce.__code__ = faster.__code__; faster = host.reduce",
    ),
    "a field is there only with another host": (
        """
        import dataclasses, os
        @dataclasses.dataclass
        class Output:
            ids: list
            if os.sep != "/":
                drafts: list
        Output([])
        """,
        {},
        'if os.sep != "/":\n                ',
    ),
    "a switch guards an import for a later host": (
        """
        from shop.settings import is_parallel
        if is_parallel(): from host import get_group
        """,
        {"shop/settings.py": "def is_parallel():\n    return False\n"},
        "if is_parallel(): ",
    ),
    "only a later host leads to a call": (
        """
        from host import reduce
        def pool():
            reduce([], pooled=True)
        def run(host_version, wants_pooling):
            if host_version > 2:
                reduce([], pooled=True)
            if wants_pooling: pool()
        run(2, False)
        """,
        {},
        "if wants_pooling: ",
    ),
    "a handler copes with any failure": (
        """
        import host
        try:
            host.LIMIT
        except (OSError, Exception):
            pass
        """,
        {},
        " Exception",
    ),
    "a flag remembers a probe": (
        """
        import host
        def run(is_new):
            if is_new:
                host.gather()
        run(True and hasattr(host, "gather"))
        """,
        {},
        ' and hasattr(host, "gather")',
    ),
    "a registry loads a backend for an optional package": (
        "BACKENDS = {'turbo': 'shop.fast:Fast'}\n# import shop.fast",
        {"shop/fast.py": "import turbo\n"},
        "# ",
    ),
}


def runs(folder, files):
    """Whether Python imports `shop.till` from these files."""
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(dedent(text))
    command = [sys.executable, "-B", "-c", "import shop.till"]
    return subprocess.run(command, cwd=folder, capture_output=True).returncode == 0


@pytest.mark.parametrize("is_sound", [True, False], ids=["sound", "broken"])
@pytest.mark.parametrize(("code", "others", "saving"), CASES.values(), ids=CASES)
def test_an_error_means_that_the_code_fails(project, tmp_path, code, others, saving, is_sound):
    files = {"host/__init__.py": HOST, "shop/till.py": code, **others}
    files = {path: text if is_sound else text.replace(saving, "") for path, text in files.items()}
    own = {path: text for path, text in files.items() if path.startswith("shop/")}
    host = {path: text for path, text in files.items() if path not in own}
    # So many that the image is too large to be searched whole.
    host |= {f"host/unrelated{number}.py": "" for number in range(510)}

    found = listed(checked(project, {}, own, installed("host", host)))

    assert runs(tmp_path / "real", files) == is_sound
    assert any(each.startswith("error") for each in found) != is_sound, found


@pytest.mark.parametrize(
    ("code", "severity"),
    [
        ("from urllib.parse import splitquery", "warning"),
        ("from select import kqueue", "warning"),
        ("from asyncio import coroutine", "error"),
    ],
    ids=["left out of the stubs", "of another system", "of another version"],
)
def test_a_standard_name_is_certain_to_be_missing_if_another_version_has_it(
    project, code, severity
):
    patch = checked(project, {"shop/till.py": ""}, {"shop/till.py": code})

    assert [each["severity"] for each in patch["findings"]] == [severity]


def test_an_absent_package_that_a_function_imports_gets_a_warning(project):
    after = {"shop/till.py": "def profile():\n    import turbo\n"}

    assert listed(checked(project, {"shop/till.py": ""}, after)) == [
        "warning unresolved-import shop/till.py:2 there is no module `turbo`"
    ]


def test_a_module_that_the_base_loads_on_demand_may_not_need_an_absent_package(project):
    base = {"shop/till.py": "WORKER = 'shop.worker.Worker'", "shop/worker.py": ""}

    assert listed(checked(project, base, {"shop/worker.py": "import turbo"})) == [
        "error unresolved-import shop/worker.py:1 there is no module `turbo`"
    ]


@pytest.mark.parametrize(
    ("body", "call", "severity"),
    [
        ("model_config = dict(extra='forbid')", "text='', cost=1", "error"),
        ("'Never forbid a field.'", "text='', cost=1", "warning"),
        ("model_config = dict(extra='forbid', alias_generator=str)", "text='', cost=1", "warning"),
        ("pass", "", "error"),
        ("cost: int = Field(None)", "text=''", "warning"),
    ],
)
def test_a_pydantic_model_is_judged_by_its_own_settings(project, body, call, severity):
    pydantic = """
        from typing import dataclass_transform
        def Field(*args, **options): ...
        @dataclass_transform(field_specifiers=(Field,))
        class BaseModel: ...
    """
    protocol = f"""
        from pydantic import BaseModel, Field
        class Strict(BaseModel):
            model_config = dict(extra="forbid")
        class Reply(BaseModel):
            {body}
            text: str
    """
    after = {"shop/till.py": f"from shop.protocol import Reply\nReply({call})\n"}
    others = installed("pydantic", {"pydantic/__init__.py": pydantic})

    patch = checked(project, {"shop/protocol.py": protocol}, after, others)

    assert [each["severity"] for each in patch["findings"]] == [severity]


@pytest.mark.parametrize(("other", "severity"), [("owner", "warning"), ("driver", "error")])
def test_a_removed_attribute_may_be_that_of_another_class(project, other, severity):
    kinds = "class Basket:\n    owner = 1\n"
    base = {
        "shop/kinds.py": kinds,
        "shop/cars.py": f"class Car:\n    {other} = 2\n",
        "shop/till.py": "from shop.kinds import Basket\ndef f(it: Basket):\n  return it.owner\n",
    }

    patch = checked(project, base, {"shop/kinds.py": kinds.replace("owner", "buyer")})

    assert [each["severity"] for each in patch["findings"]] == [severity]


def test_a_class_of_static_methods_needs_no_instance(project):
    backend = "import abc\nclass Backend(abc.ABC):\n    @staticmethod\n    def name(): ...\n"
    base = {
        "shop/backend.py": backend,
        "shop/fast.py": "from shop.backend import Backend\nclass Fast(Backend): ...\n",
    }
    after = {"shop/backend.py": backend.replace("def name", "@abc.abstractmethod\n    def name")}

    assert [each["severity"] for each in checked(project, base, after)["findings"]] == ["warning"]


def test_a_call_of_a_compiled_function_is_held_to_its_parameters(project):
    kernels = "import cute\n@cute.jit\ndef mask(rows, causal): ...\n"
    base = {
        "shop/kernels.py": kernels,
        "shop/till.py": "from shop.kernels import mask\ndef f():\n    mask(1, causal=True)\n",
    }
    cute = installed("cute", {"cute/__init__.py": "def jit(function): ..."})

    patch = checked(project, base, {"shop/kernels.py": kernels.replace(", causal", "")}, cute)

    assert listed(patch) == ["warning bad-call shop/till.py:3 `mask` takes no `causal`"]


@pytest.mark.parametrize(("parameters", "count"), [("rows", 1), ("rows, scale", 0)])
def test_a_call_must_fit_the_function_of_some_platform(project, parameters, count):
    code = """
        if id(1):
            from shop.amd import attend
        else:
            from shop.common import attend
        def run(rows):
            if rows:
                attend(rows, scale=1)
    """
    base = {"shop/amd.py": f"def attend({parameters}): ...", "shop/common.py": "def attend(a): ..."}

    found = listed(checked(project, base, {"shop/till.py": code}))

    assert [each.split()[:3] for each in found] == [
        ["warning", "bad-call", "shop/till.py:7"]
    ] * count
