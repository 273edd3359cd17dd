"""The spec format as a JSON Schema, for editors. Run this module to print docs/spec.schema.json."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from netbake.frontend.layers import BUILT_IN
from netbake.frontend.spec.schema import LayerKeys, Spec
from netbake.frontend.spec.validation import Section
from netbake.frontend.spec.values import as_list

Json = dict[str, Any]


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # it would only repeat the key

    def function_before_schema(self, schema: Any) -> Json:
        inner = super().function_before_schema(schema)
        return {"anyOf": [inner["items"], inner]} if schema["function"]["function"] is as_list else inner


def spec_schema() -> Json:
    schema = _schema_of(Spec)
    layer = _layer_schema(LayerKeys)
    layer["properties"]["op"]["examples"] = sorted(BUILT_IN)
    # Blocks and operators have keys of their own, so only the built-in ops' keys are closed.
    del layer["additionalProperties"]
    layer["allOf"] = [
        {"if": {"properties": {"op": {"const": op}}, "required": ["op"]}, "then": _op_schema(op)}
        for op in sorted(BUILT_IN)
    ]
    for holder in (schema, schema["$defs"]["Block"]):
        holder["properties"]["layers"]["items"] = {"$ref": "#/$defs/Layer"}
    schema["$defs"] |= {"Layer": layer, "Argument": {"type": "string", "pattern": r"^\$"}}
    return {"$schema": GenerateJsonSchema.schema_dialect, **schema, "title": "netbake model spec"}


def _schema_of(section: type[Section]) -> Json:
    schema = section.model_json_schema(schema_generator=_Generator)
    del schema["title"]
    return schema


def _layer_schema(section: type[Section]) -> Json:
    """Inside a block, any of a layer's keys may be an argument."""
    schema = _schema_of(section)
    for key, value in schema["properties"].items():
        notes = {note: value.pop(note) for note in ("description", "default") if note in value}
        schema["properties"][key] = {**notes, "anyOf": [*value.get("anyOf", [value]), {"$ref": "#/$defs/Argument"}]}
    return schema


def _op_schema(op: str) -> Json:
    schema = _layer_schema(BUILT_IN[op].keys)
    schema["properties"] |= dict.fromkeys(LayerKeys.key_names(), True)
    return schema


if __name__ == "__main__":
    print(json.dumps(spec_schema(), separators=(",", ":")))
