"""Merge keys and splices."""

import yaml

from topstitch.yaml_source import Splice, fields_of, spliced, value_span


def test_merge_keys_resolve_as_pyyaml_resolves_them():
    text = "a: &a {x: a, y: a}\nb: &b {<<: *a, y: b, z: b}\nc: {z: c, <<: [*b, *a], '<<': c}\n"
    fields = fields_of(fields_of(yaml.compose(text))["c"])
    assert {key: node.value for key, node in fields.items()} == yaml.safe_load(text)["c"]


def test_a_value_is_replaced_without_its_anchor_and_tag():
    text = "a: &a !!str old # why\n"
    span = value_span(text, fields_of(yaml.compose(text))["a"])
    assert spliced(text, [Splice(*span, "new")]) == "a: &a !!str new # why\n"


def test_splices_in_any_order_index_the_original_text():
    splices = [Splice(4, 6, ""), Splice(1, 2, "long"), Splice(1, 1, "+")]
    assert spliced("abcdefg", splices) == "a+longcdg"
