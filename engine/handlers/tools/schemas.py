"""A tool's input schema, in the plain subset of JSON Schema that every model provider takes."""

from typing import Any

from msgspec import json

from missiond_protocol.base import END_OF_TEXT

_OMITTED_KEYS = ("title", "default", "discriminator", "propertyNames")


def build_input_schema(kind: type) -> dict[str, Any]:
    (root,), definitions = json.schema_components([kind], ref_template="{name}")

    def simplify_schema(schema: dict[str, Any]) -> dict[str, Any]:
        schema = {key: value for key, value in schema.items() if key not in _OMITTED_KEYS}
        if name := schema.pop("$ref", None):
            return simplify_schema({**definitions[name], "description": "", **schema})
        if options := schema.pop("anyOf", None):
            options = [simplify_schema(option) for option in options if option != {"type": "null"}]
            schema = {**options[0], **schema} if len(options) == 1 else {**schema, "anyOf": options}
        elif "properties" in schema:
            schema["properties"] = {
                name: simplify_schema(field) for name, field in schema["properties"].items()
            }
            # The runtime silently drops the unknown keys of a closed schema. An open one lets us reject them by name.
            schema.pop("additionalProperties", None)
        else:
            schema |= {
                key: simplify_schema(schema[key])
                for key in ("items", "additionalProperties")
                if key in schema
            }
        if "enum" in schema:
            schema["type"] = "string"
        if "type" not in schema:  # some providers reject a node without one
            types = {option["type"] for option in schema.get("anyOf", [{"type": "object"}])}
            schema["type"] = types.pop() if len(types) == 1 else sorted(types)
        if pattern := schema.pop("pattern", None):
            schema |= {"pattern": pattern.replace(END_OF_TEXT, "$")} if pattern.startswith("^") else {}
        return {key: value for key, value in schema.items() if value not in ("", [])}

    return simplify_schema(root)
