"""`topstitch capture`: turn changes to an image's files into a patch."""

from collections.abc import Sequence

from topstitch.arguments import StrPath, as_strings
from topstitch.authoring.steps import (
    WrittenPatch,
    whole_plan,
)
from topstitch.bases.reader import BaseReader
from topstitch.errors import InputError, os_errors_as_outside
from topstitch.importing.capturing.sources import chosen_source
from topstitch.importing.capturing.typed_secrets import (
    refuse_secret_description,
)
from topstitch.importing.capturing.work_tree import capture_work_tree
from topstitch.importing.capturing.writing import (
    check_name,
    plan_to_start_from,
    write_captured,
)
from topstitch.importing.changes.secret_filter import SecretFilter
from topstitch.progress import SILENT, Progress
from topstitch.recipe.recipe import load_recipe_to_change
from topstitch.store.cache import Cache


@os_errors_as_outside()
def capture(
    recipe: StrPath,
    name: str,
    *,
    summary: str | None = None,
    upstream: str | Sequence[str] = (),
    script: StrPath | None = None,
    arguments: str | Sequence[str] = (),
    container: str | None = None,
    log: StrPath | None = None,
    exclude: str | Sequence[str] = (),
    base: str | None = None,
    network: bool = False,
    include: str | Sequence[str] = (),
    progress: Progress = SILENT,
) -> WrittenPatch:
    """Turn changes into a new patch, or add them to the patch of that name.

    They come from the recipe's work tree, or from one of these: a patch `script`, which is run
    with `arguments`, and offline unless `network` is set; a `container`; a `log` in which
    torch.compile stops on a logging call. Files with a secret are held back, and noise is left
    out, unless a glob of `include` matches them.
    """
    loaded, reader = load_recipe_to_change(recipe), BaseReader(Cache.default(), progress)
    upstream, secrets = as_strings(upstream), SecretFilter(as_strings(include))
    refuse_secret_description(summary, upstream)
    source = chosen_source(
        script, as_strings(arguments), container, log, as_strings(exclude), network
    )
    if source is None:
        if base is not None:
            raise InputError("a work tree keeps its own base", "Give --base to `topstitch edit`.")
        return capture_work_tree(loaded, name, summary, upstream, secrets, reader, progress)
    check_name(loaded, name, source)
    named = loaded.bases[loaded.base_index(base) if base else 0]
    plan = whole_plan(loaded, named, reader, progress)
    with source.captured(plan_to_start_from(plan, name, source), secrets, progress) as captured:
        return write_captured(plan, name, source, captured, summary, upstream, reader, progress)
