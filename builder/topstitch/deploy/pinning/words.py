"""Image references written as one word, perhaps in or around variables and templates."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from topstitch.deploy.pinning.uses import (
    UNKNOWN,
    ImageUse,
    Rewrite,
    UnsafeError,
    blanked,
    is_same_repository,
    refusal,
    split_reference,
)
from topstitch.oci.reference import Reference
from topstitch.yaml_source import Splice

TEMPLATE = r"\$?\{\{(?:(?!\{\{|\}\}).)*+\}\}"
_BRACES = r"\$\{(?:[^{}\n]|\{(?:[^{}\n]|\{[^{}\n]*+\})*+\})*+\}"
_PLACEHOLDER = re.compile(rf"{TEMPLATE}|{_BRACES}|\$\(\w+\)|\$\w+|%[A-Za-z]|<[\w-]+>(?=/)")
# What other tools fill in right after a word: `<sha>`, `$(git …)`, `"$N`, `{% if`, `#{Tag}#`.
_FILLED_IN = re.compile(r"""<[\w%]|["']?\$|#?\{|\[\[|(?<=[-_.:])[`"']{1,2}[\w$]""")
# Enroot, and so Slurm's `--container-image`, writes REGISTRY#REPOSITORY.
_ENROOT_MARK = r"(?<=[\w}])#(?=[a-z0-9$])"
_WORD = re.compile(
    rf"(?:{_PLACEHOLDER.pattern}|[\w./:@+-]|\[[0-9a-f:]+\](?=[:/])|{_ENROOT_MARK})++"
)
_DEFAULT = re.compile(r"\$\{\w+:?[-=+](.*)\}")
_QUOTED = re.compile(r"\"([^\"]*)\"|'([^']*)'")
_COMMENT = re.compile(
    r"""(?<!\w)(?:"[^"\n]*"|'[^'\n]*')"""
    # A batch system's directives only look like comments.
    r"|(?P<comment>(?<![^\s\ufeff])#(?!(?<!\S#)(?:SBATCH|PBS|BSUB) )[^\r\n]*)"
)
_TEMPLATE_COMMENT = re.compile(
    r"\{\{-?\s*/\*(?:(?!\*/|\{\{-?\s*/\*).)*+\*/\s*-?\}\}|(?<!\$)\{#(?:(?!\{#|#\}).)*+#\}",
    re.DOTALL,
)
_TRANSPORT = "docker://"
_LONGEST_WORD = 1024
_IN_PARTS = (
    "a variable or template supplies part of it",
    "Put the whole reference in one place, such as ${IMAGE:-repository:tag}",
)


def without_template_comments(text: str) -> str:
    return blanked(_TEMPLATE_COMMENT, text)


def without_comments(text: str) -> str:
    """Blank `#` comments, as shells and YAML know them."""
    return _COMMENT.sub(lambda match: " " * len(match[0]) if match["comment"] else match[0], text)


def with_defaults(text: str) -> str:
    """Replace each variable or template with its default, or with UNKNOWN if it has none."""

    def value(placeholder: re.Match[str]) -> str:
        """Return a placeholder's default, or UNKNOWN if it has none."""
        default = _DEFAULT.fullmatch(placeholder[0])
        return with_defaults(default[1]) if default else UNKNOWN

    return _PLACEHOLDER.sub(value, text)


def has_placeholder(text: str) -> bool:
    return _PLACEHOLDER.search(text) is not None


def find_words(
    text: str, offset: int, *, certain: bool, untagged: bool = False
) -> Iterator[ImageUse]:
    """Yield the words of `text` that may be image references. `offset` is its place in the file.

    Unless the format makes it `certain`, a word needs a slash, and also a tag or digest unless
    `untagged`. That keeps `container_name: vllm` and `redis:6379` from being taken for images.
    """
    for match in _WORD.finditer(text):
        word, start = match[0], offset + match.start()
        if len(word) > _LONGEST_WORD:
            continue
        if _PLACEHOLDER.fullmatch(word):
            for inner, position in _fallbacks(word):
                at = start + position
                if "{{" in word:
                    yield from find_loose_words(inner, at)
                else:
                    yield from find_words(inner, at, certain=certain, untagged=untagged)
            continue
        yield from _partial_defaults(word, start)
        rest = UNKNOWN if _FILLED_IN.match(text, match.end()) else ""
        name, tag, digest = split_reference(_in_docker_syntax(with_defaults(word)) + rest)
        rewrite = refusal(*_IN_PARTS) if rest else _rewriter(word, start)
        is_tagged = (tag, digest) != (None, None)
        # `${HOME}/vllm` is a folder far more often than an image.
        is_name = name.count("/") > (UNKNOWN in name and not is_tagged)
        if certain or (is_name and (untagged or is_tagged)):
            yield ImageUse(start, word, name, tag, digest, rewrite, certain)


def find_loose_words(text: str, offset: int) -> Iterator[ImageUse]:
    """Yield the references in text of no known format. Untagged names refuse rewriting."""
    for use in find_words(text, offset, certain=False, untagged=True):
        is_bare = use.tag is None and use.digest is None
        yield replace(use, rewrite=refusal("its tag may be set elsewhere")) if is_bare else use


def _partial_defaults(word: str, start: int) -> Iterator[ImageUse]:
    """Yield references in template defaults, as in `{{ .repo | default "a/b" }}:{{ .tag }}`."""
    for template in re.finditer(TEMPLATE, word):
        for inner, position in _fallbacks(template[0]):
            for use in find_loose_words(inner, start + template.start() + position):
                yield replace(use, rewrite=refusal(*_IN_PARTS))


def _fallbacks(placeholder: str) -> list[tuple[str, int]]:
    """The value in `${NAME:-value}`, or the strings in `{{ name | default "value" }}`."""
    if default := _DEFAULT.fullmatch(placeholder):
        return [(default[1], default.start(1))]
    strings = _QUOTED.finditer(placeholder) if "{{" in placeholder else ()
    return [(string[0], string.start()) for string in strings]


def _in_docker_syntax(word: str) -> str:
    """Convert a `docker://` or Enroot reference to Docker's syntax."""
    word = word.removeprefix(_TRANSPORT)
    if "#" in word:
        # Enroot also takes USER@ before the registry, and a digest in the tag's place.
        registry, _, path = word.partition("#")
        return f"{registry.rpartition('@')[2]}/{path.replace(':sha256:', '@sha256:')}"
    return word


def _require_pinned_by_hand(word: str, new: Reference) -> list[Splice]:
    """Raise unless a `docker://` or Enroot reference names the new digest already.

    Such references are never rewritten, since their readers disagree on how to write a digest.
    """
    name, _, digest = split_reference(_in_docker_syntax(word))
    if digest == new.digest and is_same_repository(name, new):
        return []
    form = "REGISTRY#NAME" if "#" in word else _TRANSPORT
    wanted = f"{new.registry}#{new.repository}" if "#" in word else new.name
    transport = _TRANSPORT if word.startswith(_TRANSPORT) else ""
    raise UnsafeError(
        f"not every reader of {form} takes a tag with a digest",
        f"Write {transport}{wanted}@{new.digest} by hand",
    )


def _rewriter(word: str, start: int) -> Rewrite:
    """Return the function that replaces the word at `start` with a pinned reference."""
    if _in_docker_syntax(plain := with_defaults(word)) != plain:
        return partial(_require_pinned_by_hand, plain)

    def rewrite(new: Reference) -> list[Splice]:
        """Return the text changes that write a new reference, or raise if a variable is in the
        way.
        """
        masked = _PLACEHOLDER.sub(lambda match: UNKNOWN * len(match[0]), word)
        masked_name = split_reference(masked)[0]
        name, expanded = word[: len(masked_name)], with_defaults(word[: len(masked_name)])
        if UNKNOWN in masked[len(name) :] or masked_name.endswith(UNKNOWN):
            raise UnsafeError(*_IN_PARTS)
        if is_same_repository(expanded, new):
            try:
                Reference.parse(with_defaults(word))
            except ValueError as error:
                raise UnsafeError(str(error), "Correct it") from None
        elif UNKNOWN in masked_name:
            raise UnsafeError("a variable or template supplies part of its name")
        else:
            name = new.name
        return [Splice(start, start + len(word), f"{name}:{new.tag}@{new.digest}")]

    return rewrite
