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

RUNS_A_TABLE = """
        from host import Table
        from shop.small import SmallTable
        class Runner:
            def __init__(self):
                self.table = Table()
            def run(self):
                self.table.fill(1, 2)
"""
SMALL_TABLE = {"shop/small.py": "class SmallTable:\n    def fill(self, *rows): ...\n"}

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
    "a subclass holds another class": (
        RUNS_A_TABLE
        + """
        class Small(Runner):
            def __init__(self):
                super().__init__(); self.table = SmallTable()
        Small().run()
        """,
        SMALL_TABLE,
        "; self.table = SmallTable()",
    ),
    "an attribute is set from outside": (
        RUNS_A_TABLE
        + """
        runner = Runner(); runner.table = SmallTable()
        runner.run()
        """,
        SMALL_TABLE,
        "; runner.table = SmallTable()",
    ),
    "an attribute is set to a parameter": (
        RUNS_A_TABLE
        + """
            def use(self, table):
                pass; self.table = table
                return self
        Runner().use(SmallTable()).run()
        """,
        SMALL_TABLE,
        "; self.table = table",
    ),
    "a function that is put into the class sets an attribute": (
        RUNS_A_TABLE
        + """
        def prepare(self):
            pass; self.table = SmallTable()
        Runner.prepare = prepare
        runner = Runner()
        runner.prepare(), runner.run()
        """,
        SMALL_TABLE,
        "; self.table = SmallTable()",
    ),
    "a constructor returns another class": (
        """
        from shop.small import SmallTable
        class Table:
            def __new__(cls): return SmallTable()
            def fill(self, rows): ...
        Table().fill(1, 2)
        """,
        SMALL_TABLE,
        "def __new__(cls): return SmallTable()",
    ),
    "a cached function is replaced": (
        """
        from shop import sizes
        sizes.size = max
        sizes.size(1, 2)
        """,
        {"shop/sizes.py": "from functools import cache\n@cache\ndef size(rows): ...\n"},
        "sizes.size = max",
    ),
    "a subclass has a method that looks like a typo": (
        """
        class Loader:
            def load(self): ...
            def run(self):
                self.loads()
        class Text(Loader):
            pass
            def loads(self): ...
        Text().run()
        """,
        {},
        "def loads(self): ...",
    ),
    "a variable names the exceptions": (
        """
        ERRORS = (ImportError, OSError)
        try:
            import extra
        except ERRORS as error:
            pass
        """,
        {},
        "ImportError, ",
    ),
    "another module names the exceptions": (
        """
        from shop import errors
        try:
            import extra
        except (OSError, errors.OPTIONAL):
            pass
        """,
        {"shop/errors.py": "OPTIONAL = ImportError\n"},
        " errors.OPTIONAL",
    ),
    "a variable holds a test of a version": (
        """
        from host import reduce
        def run(release):
            wanted_version = release.version > 2
            if wanted_version:
                reduce([], pooled=True)
        run(type("Release", (), {"version": 2}))
        """,
        {},
        ".version > 2",
    ),
    "a variable holds what getattr finds": (
        """
        import host
        def run():
            is_new = True and getattr(host, "gather", None)
            if is_new:
                host.gather()
        run()
        """,
        {},
        ' and getattr(host, "gather", None)',
    ),
    "only some platforms compile a module": (
        "import os\nif os.sep != '/': import shop._rocm_C",
        {},
        "if os.sep != '/': ",
    ),
    "a registry loads a backend for an optional package": (
        "BACKENDS = {'turbo': 'shop.fast:Fast'}\n# import shop.fast",
        {"shop/fast.py": "import turbo\n"},
        "# ",
    ),
}


KINDS = """
    class Basket:
        def free(self, item): ...
    class Shelf:
        def free(self, item): ...
    def cut(text): ...
"""
OWNER = """
    from shop.kinds import Basket
    class Till:
        def __init__(self):
            self.basket = Basket()
        def run(self):
            self.basket.free(1)
    def f():
        Till().run()
"""
RUNNER = """
    import torch
    import torch.distributed
    class Runner:
        @torch.inference_mode()
        def warm_up(self, skip=False): ...
"""
# With the annotations of PyTorch's own decorator.
TORCH = """
    from typing import Any, Callable, TypeVar
    F = TypeVar("F", bound=Callable[..., Any])
    class inference_mode:
        def __new__(cls, mode=True):
            return super().__new__(cls) if isinstance(mode, bool) else cls()(mode)
        def __call__(self, function: F) -> F:
            return function
"""
TORCH_FILES = {"torch/__init__.py": TORCH, "torch/distributed.py": ""}
BASE = {"shop/kinds.py": KINDS, "shop/envs.py": "OFF = False\n", "shop/till.py": "def f(): ...\n"}


def till(*lines, head=""):
    """A patch whose function `f` has these lines."""
    body = "".join(f"    {line}\n" for line in lines)
    return {"shop/till.py": f"{head}\ndef f(x=1):\n{body}"}


CUT = "from shop.kinds import cut"
# Each case is what the base has besides, and what the patch writes.
FAULTS = {
    "renamed keyword beside an unused import of a submodule": (
        {
            "shop/runner.py": RUNNER,
            **till("Runner().warm_up(skip=True)", head="from shop.runner import Runner"),
        },
        {"shop/runner.py": RUNNER.replace("skip", "omit")},
    ),
    "mistyped name beside an unused import of a submodule": (
        {},
        till("torch.inference_mod()", head="import torch\nimport torch.distributed"),
    ),
    "keyword under lru_cache": (
        {},
        till("g(1, b=2)", head="import functools\n@functools.lru_cache\ndef g(a): ..."),
    ),
    "removed method with a namesake": (
        {"shop/till.py": OWNER},
        {"shop/kinds.py": KINDS.replace("free", "release", 1)},
    ),
    "new parameter of a method with a namesake": (
        {"shop/till.py": OWNER},
        {"shop/kinds.py": KINDS.replace("item", "item, force", 1)},
    ),
    "call on a new object": (
        {"shop/other.py": "class Other:\n    def free(self, *more): ...\n"},
        till("Basket().free(1, 2)", head="from shop.kinds import Basket"),
    ),
    "call that neither of two classes takes": (
        {},
        {
            "shop/till.py": OWNER.replace("import Basket", "import Basket, Shelf")
            .replace("Basket()", "Basket() if id(1) else Shelf()")
            .replace("free(1)", "free(1, 2)")
        },
    ),
    "call that neither of two classes takes, in a value of several lines": (
        {},
        {
            "shop/till.py": OWNER.replace("import Basket", "import Basket, Shelf")
            .replace("Basket()", "(\n                Basket() if id(1) else Shelf()\n            )")
            .replace("free(1)", "free(1, 2)")
        },
    ),
    "own module after an early exit": (
        {},
        till("if envs.OFF:", "    return", "import shop.kindz", head="from shop import envs"),
    ),
    "own module under an unrelated hasattr": (
        {},
        till("if hasattr(x, 'real'):", "    import shop.kindz"),
    ),
    "own function under an unrelated hasattr": (
        {},
        till("if hasattr(x, 'real'):", "    cut(1, bad=2)", head=CUT),
    ),
    "own function under a variable called version": (
        {},
        till("kv_version = x", "if kv_version:", "    cut(1, bad=2)", head=CUT),
    ),
    "own name under a count of what is available": (
        {},
        till("n_available = x", "if n_available > 0:", "    from shop.kinds import Nope"),
    ),
    "own module in a try that raises again": (
        {},
        till("try:", "    import shop.kindz", "except Exception:", "    raise"),
    ),
    "keyword whose value comes from getattr": (
        {},
        till("if not x:", "    return", "cut(1, bad=getattr(x, 'bad', 0))", head=CUT),
    ),
    "name in a module that is called like a variable": (
        {
            "shop/config.py": "class Config: ...\n",
            "shop/load.py": "from shop.config import Config\n"
            "def update(config, key):\n    setattr(config, key, 1)\n",
        },
        till("from shop.config import Confg"),
    ),
    "mistyped standard function": ({}, till("time.monotonc()", head="import time")),
    "mistyped standard module": ({}, till("import jsno")),
    "mistyped standard import": ({}, till("from functools import lru_cach")),
    "mistyped standard module under a test": ({}, till("if id(1):", "    import colections")),
    "mistyped own package": ({}, till("from shp.kinds import cut")),
    "mistyped method of self": (
        {},
        {"shop/till.py": "class T:\n def go(self): ...\n def a(self): self.og()\nf = T().a\n"},
    ),
}


def runs(folder, files, code="import shop.till"):
    """Whether Python runs some code among these files."""
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(dedent(text))
    command = [sys.executable, "-B", "-c", code]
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


@pytest.mark.parametrize(("more", "after"), FAULTS.values(), ids=FAULTS)
def test_a_certain_fault_that_no_import_meets_is_an_error(project, tmp_path, more, after):
    files = TORCH_FILES | BASE | more | after

    found = listed(checked(project, BASE | more, after, installed("torch", TORCH_FILES)))

    assert runs(tmp_path / "real", files)
    assert not runs(tmp_path / "real", files, "import shop.till; shop.till.f()")
    assert any(each.startswith("error") for each in found), found


@pytest.mark.parametrize(
    ("code", "severity"),
    [
        ("from urllib.parse import splitquery", "warning"),
        ("from select import kqueue", "warning"),
        ("from asyncio import coroutine", "error"),
        ("from logging import warnings", "warning"),
    ],
    ids=["left out of the stubs", "of another system", "of another version", "like a typo"],
)
def test_a_standard_name_is_certain_to_be_missing_if_another_version_has_it(
    project, code, severity
):
    patch = checked(project, {"shop/till.py": ""}, {"shop/till.py": code})

    assert [each["severity"] for each in patch["findings"]] == [severity]


@pytest.mark.parametrize("package", ["turbo", "ujson", "cupy", "httpx", "tomli"])
def test_an_absent_package_that_a_function_imports_gets_a_warning(project, package):
    after = {"shop/till.py": f"def profile():\n    import {package}\n"}

    assert listed(checked(project, {"shop/till.py": ""}, after)) == [
        f"warning unresolved-import shop/till.py:2 there is no module `{package}`"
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

    assert [each.split()[:3] for each in found] == [["error", "bad-call", "shop/till.py:7"]] * count
