"""References in YAML and JSON: Compose, Kubernetes, Kustomize and Helm."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from topstitch.deploy.pinning.helm_images import ChartRegistries, helm_image
from topstitch.deploy.pinning.prose import is_sentence, without_prose
from topstitch.deploy.pinning.split_images import SplitImage, kustomize_image
from topstitch.deploy.pinning.uses import (
    UNKNOWN,
    ImageUse,
    Rewrite,
    TagKeys,
    UnsafeError,
    blanked,
    refusal,
)
from topstitch.deploy.pinning.words import TEMPLATE, find_loose_words, find_words, without_comments
from topstitch.deploy.pinning.yaml_fields import Fields, scalar_fields
from topstitch.deploy.rendering.helm import InheritedValues, KeyPath
from topstitch.deploy.rendering.manifests import IMAGE_KEY, KINDS_WITHOUT_IMAGES
from topstitch.oci.reference import Reference
from topstitch.yaml_source import Splice, fields_of, value_span

# Go's and Jinja's, and the directives of Terraform.
_TEMPLATE = re.compile(rf"{TEMPLATE}|\{{%(?:(?!\{{%|%\}}).)*+%\}}|%\{{[^{{}}\n]*+\}}")
_TEMPLATE_LINE = re.compile(rf"^[ \t]*(?:(?:{_TEMPLATE.pattern})[ \t]*)++(?=\r?$)", re.MULTILINE)
_INNER_TABS = re.compile(r"(?<=\S) *+\t[ \t]*|^[ \t]++(?=#|\r?$)", re.MULTILINE)
_JSON_SPACE = re.compile(r"\t|^[ \t]*//.*", re.MULTILINE)
_JSON_START = re.compile(r"[\s\ufeff]*(?://|\[|\{(?![{%]))")
_UNDECODED = re.compile("[\udc80-\udcff]")
_IMAGE_LINE = re.compile(r"""[ \t-]*["']?image["']?:(.*)""")
_TAGGED = re.compile(r"(?!oci:).*/[^/:]+:[^/]+")
_OUTPUT_KEYS = ("tags", "cache_from", "cache_to", "cache-from", "cache-to")
_PROSE_KEY = re.compile(
    r"(?:^|[-_./])(?:description|summary|notes?|comments?|reason|message|help|title|placeholder)$"
)
_PLACEHOLDER_LINE = re.compile(r"^[ \t]*\$\{.*\}[ \t]*(?=\r?$)", re.MULTILINE)


def yaml_uses(text: str, inherited: InheritedValues | None = None) -> list[ImageUse]:
    """Find the image references in YAML or JSON text. Raises yaml.YAMLError."""
    masked = blanked(_JSON_SPACE if _JSON_START.match(text) else _INNER_TABS, text)
    masked = _UNDECODED.sub("x", blanked(_TEMPLATE_LINE, masked))
    masked = _TEMPLATE.sub(lambda match: "x" * len(match[0]), masked)
    try:
        documents = list(yaml.compose_all(masked, yaml.SafeLoader))
    except yaml.MarkedYAMLError:
        if not _TEMPLATE_LINE.search(text):
            raise
        # Branches and includes make a template that is YAML only once it is rendered.
        return list(_line_uses(text))
    parsed = [
        _Document(text, root, inherited or InheritedValues())
        for root in filter(_deploys, documents)
    ]
    uses = [use for document in parsed for use in document.uses()]
    for line in _TEMPLATE_LINE.finditer(text):
        uses += find_words(line[0], line.start(), certain=False)
    return uses


def template_uses(text: str) -> list[ImageUse]:
    """Find the references in a template of unknown format, such as `values.tpl`.

    It is read as YAML if it can be, and otherwise line by line.
    """
    with suppress(yaml.YAMLError):
        # Terraform inserts whole blocks with a line such as `${indent(2, extra)}`.
        yaml_text = blanked(_PLACEHOLDER_LINE, text)
        if re.search(r"^[\w.-]+:(?:\s|$)", yaml_text.lstrip("\ufeff"), re.MULTILINE):
            return yaml_uses(yaml_text)
    return list(_line_uses(text))


def _line_uses(text: str) -> Iterator[ImageUse]:
    """Yield references line by line, for text that does not parse as YAML."""
    for line in re.finditer(r"[^\r\n]+", without_comments(text)):
        if image := _IMAGE_LINE.match(line[0]):
            yield from find_words(image[1], line.start() + image.start(1), certain=True)
        else:
            yield from find_loose_words(line[0], line.start())


def _deploys(root: Node) -> bool:
    """Whether a YAML document may deploy an image, unlike a Topstitch recipe or a CRD."""
    fields = fields_of(root) if isinstance(root, MappingNode) else {}
    recipe_keys = ("base", "image", "extends", "patches")
    if sum(isinstance(fields.get(key), ScalarNode | SequenceNode) for key in recipe_keys) > 1:
        # Other files have these keys too, but a recipe's `image` has no tag.
        image = fields.get("image")
        return isinstance(image, ScalarNode) and _TAGGED.fullmatch(image.value) is not None
    return not ("kind" in fields and fields["kind"].value in KINDS_WITHOUT_IMAGES)


def _chart_registries(text: str, root: Node) -> ChartRegistries:
    """Read the registries that a chart's `global` values set."""

    def value(*path: str) -> str:
        """Return the scalar at a path of keys, or "" if there is none."""
        node: Node | None = root
        for key in path[:-1]:
            node = fields_of(node).get(key) if isinstance(node, MappingNode) else None
        return scalar_fields(text, node).get(path[-1]) if isinstance(node, MappingNode) else ""

    default = value("global", "image", "registry") or value("global", "registry")
    return ChartRegistries(value("global", "imageRegistry"), default)


class _Document:
    """The image references of one document. Aliases share a node, so it can have several keys."""

    def __init__(self, text: str, root: Node, inherited: InheritedValues):
        self._text, self._inherited = text, inherited
        self._seen: set[tuple[Node, str]] = set()
        self._keys: dict[ScalarNode, set[str]] = defaultdict(set)
        self._owners: dict[Node, set[str]] = defaultdict(set)
        self._split: dict[tuple[Node, str], tuple[SplitImage, Fields]] = {}
        self._built: set[Node] = set()
        self._paths: dict[Node, KeyPath] = {}
        self._tag_keys: dict[Node, str] = {}
        self._chart = _chart_registries(text, root)
        self._visit(root, "", ())

    def uses(self) -> Iterator[ImageUse]:
        """Yield the document's image references: those split over fields, then those in one
        string.
        """
        for image, fields in self._split.values():
            yield self._guarded(image, fields)
        for node, keys in self._keys.items():
            if node not in self._owners and not all(map(_PROSE_KEY.search, keys)):
                yield from self._scalar_uses(node, any(map(IMAGE_KEY.search, keys)))

    def _visit(self, node: Node, key: str, path: KeyPath) -> None:
        """Walk a node, recording the keys and the path under which each scalar appears."""
        if (node, key) in self._seen:
            return
        self._seen.add((node, key))
        if isinstance(node, ScalarNode):
            self._keys[node].add(key)
            self._paths.setdefault(node, path)
        elif isinstance(node, SequenceNode):
            for item in node.value:
                self._visit(item, key, (*path, "[]"))
        elif isinstance(node, MappingNode):
            self._visit_mapping(node, key, path)

    def _visit_mapping(self, node: MappingNode, key: str, path: KeyPath) -> None:
        """Record the image that a mapping's fields name together, and walk its other fields."""
        fields, children = scalar_fields(self._text, node), fields_of(node)
        image = kustomize_image(fields) if key == "images" else None
        fields = replace(fields, inherited=self._inherited.fields.get(path, {}))
        image = image or helm_image(fields, bool(IMAGE_KEY.search(key)), self._chart)
        if not image and IMAGE_KEY.search(key) and "/" not in fields.get("repository"):
            image = helm_image(fields, True, self._chart, "name")
        if image:
            self._record_split(node, image, fields, key, path)
        elif "build" in children and "image" in children:
            self._built.add(children["image"])
        tag_keys = TagKeys(fields.nodes)
        for name in filter(IMAGE_KEY.search, fields.nodes):
            if tag_key := tag_keys.of(name):
                self._tag_keys[fields.nodes[name]] = tag_key
        # A template's branches repeat keys, and `children` holds only the last of each.
        written = [(name.value, child) for name, child in node.value if isinstance(name.value, str)]
        for name, child in [*written, *children.items()]:
            if not (image and name in image.keys):
                self._visit(child, *((key, path) if name == "<<" else (name, (*path, name))))

    def _record_split(
        self, node: MappingNode, image: SplitImage, fields: Fields, key: str, path: KeyPath
    ) -> None:
        """Record an image that is split over a mapping's fields, and which fields are its own."""
        use = replace(image.use, app_version=self._inherited.app_version(path), path=path)
        self._split[node, use.written] = (replace(image, use=use), fields)
        # `name` beside `repository` may be the image's last part, or only a label.
        if IMAGE_KEY.search(key) and (other := helm_image(fields, True, self._chart, "name")):
            other = replace(other, use=replace(other.use, certain=False, path=path))
            self._split.setdefault((node, other.use.written), (other, fields))
        for own in image.keys:
            self._owners[fields.nodes[own]].add(use.written)

    def _guarded(self, image: SplitImage, fields: Fields) -> ImageUse:
        """The image's ImageUse, made to refuse any rewrite of a field that a YAML alias shares."""

        def guarded(rewrite: Rewrite, new: Reference) -> list[Splice]:
            """Rewrite the image, but raise if a YAML alias shares a changed field with something
            else.
            """
            splices = rewrite(new)
            for key in image.keys:
                node = fields.nodes[key]
                changes = value_span(self._text, node) in [(s.start, s.end) for s in splices]
                # Compose's convention for a key that only holds an anchor.
                sharers = [k for k in self._keys.get(node, ()) if not k.startswith(("x-", "."))]
                if changes and (sharers or len(self._owners[node]) > 1):
                    raise UnsafeError(
                        f"an alias shares its `{key}` with something else", "Give it its own value"
                    )
            return splices

        first, *others = (partial(guarded, r) for r in (image.use.rewrite, *image.use.alternatives))
        return replace(image.use, rewrite=first, alternatives=tuple(others))

    def _scalar_uses(self, node: ScalarNode, certain: bool) -> Iterator[ImageUse]:
        """Yield the references in one scalar. `certain` says that its key names an image."""
        if not node.tag.endswith(":str") and not node.tag.startswith("!"):
            return
        start, end = value_span(self._text, node)
        written = self._text[start:end]
        if node.style == "|" and not certain:
            written = without_prose(written)
        elif not certain and is_sentence(node.value):
            return
        elif node.style in ("|", ">"):
            written = without_comments(written)
        if node.style == '"' and "\\" in written and "{{" not in written:
            plain = {use.written: use for use in find_words(written, start, certain=certain)}
            meant = {use.written: use for use in find_words(node.value, start, certain=certain)}
            if not set(meant) <= set(plain):
                escaped = refusal("it is written with escapes", "Write it plainly")
                yield from (replace(use, rewrite=escaped) for use in meant.values())
                return
        # A block may hold more YAML, such as a chart's values in an Argo CD application.
        is_loose = not certain and (node.style == "|" or " " not in node.value or "=" in node.value)
        find = find_loose_words if is_loose else partial(find_words, certain=certain)
        for use in find(written, start):
            yield replace(self._in_context(use, node), path=self._paths[node])

    def _in_context(self, use: ImageUse, node: ScalarNode) -> ImageUse:
        """Make a reference refuse its rewrite if the keys around it show that to be unsafe."""
        if node in self._built or self._keys[node].intersection(_OUTPUT_KEYS):
            built = refusal("it names what `build` makes", "Remove `build`")
            return replace(use, rewrite=built, certain=False)
        if node in self._tag_keys and use.tag is None and use.digest is None:
            apart = refusal(f"`{self._tag_keys[node]}` may add its tag elsewhere")
            return replace(use, rewrite=apart, tag=UNKNOWN)
        return use
