"""The tools' input schemas, which go to every model provider."""

import pytest

from missiond.handlers.tools.table import get_tool_specs


def iterate_nodes(schema, path):
    yield path, schema
    children = schema.get("properties", {}) | dict(enumerate(schema.get("anyOf", [])))
    children |= {key: schema[key] for key in ("items", "additionalProperties") if key in schema}
    for key, child in children.items():
        yield from iterate_nodes(child, f"{path}.{key}")


@pytest.mark.parametrize("spec", get_tool_specs(), ids=lambda spec: spec.name)
def test_every_schema_node_has_a_single_type(spec):
    nodes = iterate_nodes(spec.input_schema, spec.name)
    assert [path for path, node in nodes if not isinstance(node.get("type"), str)] == []
