"""Render Dockerfiles, quoting a recipe's text so that Docker does not interpret it."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from topstitch.errors import InputError
from topstitch.oci.config import Config
from topstitch.oci.derive import ConfigChanges

_TEMPLATE = """\
{% macro run(steps) %}
{% if steps.archive %}
ADD {{ steps.archive }} /
{% endif %}
{% for step in steps.commands %}
RUN {{ step.words(shell) | array }}
{% endfor %}
{% endmacro %}
{% for line in preamble %}
{{ line }}
{% endfor %}
FROM {{ start }}
{% if needs_root %}
USER 0
{% endif %}
{{ run(steps) -}}
{% for layer in layers %}
{% if layer.remove %}
RUN {{ layer.remove | array(True) }}
{% endif %}
{% if layer.archive %}
ADD {{ layer.archive }} /
{% endif %}
{% endfor %}
{{ run(late_steps) -}}
{% for name, value in config.env.items() %}
ENV {{ name | quoted }}={{ value | quoted }}
{% endfor %}
{% for name, value in config.labels.items() %}
LABEL {{ name | quoted }}={{ value | quoted }}
{% endfor %}
{% if config.workdir %}
WORKDIR {{ config.workdir | quoted }}
{% endif %}
{% if user %}
USER {{ user | quoted }}
{% endif %}
{% if config.entrypoint is not none %}
ENTRYPOINT {{ config.entrypoint | array }}
{% endif %}
{% if config.cmd is not none %}
CMD {{ config.cmd | array }}
{% endif %}
"""


_IN_FOLDER = 'cd "$0" && "$@" && cd / && rm -rf "$0"'


@dataclass(frozen=True)
class StepCommand:
    """The script of one `run` step, as a `RUN` instruction."""

    script: str
    # Holds the step's files. The script runs there, and the folder is then removed.
    folder: str | None = None

    def words(self, shell: Sequence[str]) -> list[str]:
        """Return the command line that runs the script with this shell, in the step's folder."""
        around = ["/bin/sh", "-c", _IN_FOLDER, self.folder] if self.folder else []
        return [*around, *shell, self.script]


@dataclass(frozen=True)
class StepGroup:
    """The `run` steps that come before, or after, the patches."""

    commands: Sequence[StepCommand] = ()
    archive: str | None = None  # A tar in the build context, with their files.


@dataclass(frozen=True)
class LayerSteps:
    """How a Dockerfile reproduces one layer: a command that deletes paths, and a tar to add."""

    remove: Sequence[str]  # A whole command, or nothing.
    archive: str | None  # A tar in the build context.


def render_dockerfile(
    start: str,
    base: Config,
    steps: StepGroup,
    layers: Sequence[LayerSteps] = (),
    config: ConfigChanges | None = None,
    preamble: Sequence[str] = (),
    late_steps: StepGroup | None = None,
) -> str:
    """Render a Dockerfile that runs the steps, adds the layers and sets the config on `start`.

    Commands run as root; afterwards the image has its own user again.
    """
    # Imported here because Jinja is slow to load, and most recipes have no `run` step.
    from jinja2 import Environment, StrictUndefined

    environment = Environment(undefined=StrictUndefined, trim_blocks=True)
    environment.filters.update(array=_array, quoted=_quoted)
    config = config or ConfigChanges()
    late_steps = late_steps or StepGroup()
    has_commands = steps.commands or late_steps.commands or any(layer.remove for layer in layers)
    needs_root = bool(base.user and has_commands)
    return environment.from_string(_TEMPLATE).render(
        preamble=preamble,
        start=start,
        needs_root=needs_root,
        shell=base.runtime.get("Shell") or ["/bin/sh", "-c"],
        steps=steps,
        late_steps=late_steps,
        layers=layers,
        config=config,
        user=config.user or (base.user if needs_root else None),
    )


def _array(words: Sequence[str], one_to_a_line: bool = False) -> str:
    """Format words as a JSON array, the exec form, in which Docker expands nothing."""
    separator = ", \\\n    " if one_to_a_line else ", "
    return f"[{separator.join(map(json.dumps, words))}]"


def _quoted(text: str) -> str:
    """Quote a value for a Dockerfile. Raise if it holds a line break."""
    if re.search(r"[\r\n]", text):
        raise InputError(
            f"a Dockerfile cannot hold the line break in {text[:60]!r}",
            "Put the value under `config` on one line.",
        )
    return '"' + re.sub(r'(["\\$])', r"\\\1", text) + '"'
