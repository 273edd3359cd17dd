"""Checks a document against a pydantic model, and words the fault for the spec's author."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from netbake.errors import NetbakeError, suggest
from netbake.frontend.spec.document import Fields, Items, Value, describe


class Section(BaseModel):
    """A mapping of the spec, with a fixed set of keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, use_attribute_docstrings=True)

    @classmethod
    def key_names(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @model_validator(mode="before")
    @classmethod
    def _drop_empty(cls, value: Any) -> Any:
        """A key with nothing after it counts as absent."""
        if not isinstance(value, dict):
            return value
        return {key: item for key, item in value.items() if item is not None or key not in cls.key_names()}


S = TypeVar("S", bound=Section)

_EXPECTED = {
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "float_parsing": "a number",
    "float_type": "a number",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "list_type": "a list",
    "tuple_type": "a list",
    "sequence_str": "a list",
    "string_type": "text",
    "dict_type": "a mapping",
    "model_type": "a mapping",
}


def validate(
    model: type[S], document: Value, *, dims: Mapping[str, int] | None = None, other_keys: Sequence[str] = ()
) -> S:
    """`other_keys` were taken out of the document beforehand, and may be suggested for a mistyped one."""
    try:
        return model.model_validate(document, context=dims)
    except ValidationError as error:
        # A mistyped key is also a missing one, and naming the typo helps more.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        raise _explain(fault, model, document, other_keys) from None


def _explain(fault: ErrorDetails, model: type[Section], document: Value, other_keys: Sequence[str]) -> NetbakeError:
    # Follow the fault's path for as long as the document has it.
    value, key, key_place, place = document, "", "", "" if document is None else document.place
    for step in fault["loc"]:
        if isinstance(value, Fields) and step in value:
            key, key_place = str(step), value.place_of(step)
            value, place = value[key], key_place
        elif isinstance(value, Items) and isinstance(step, int) and step < len(value):
            value = value[step]
        place = place if value is None else value.place

    kind, context = fault["type"], fault.get("ctx", {})
    if kind == "extra_forbidden":
        hint = suggest(key, [*_section_at(model, fault["loc"][:-1]).key_names(), *other_keys])
        return NetbakeError(f'unknown key "{key}"', place=key_place, hint=spacing_hint(key) or hint)
    if kind == "missing":
        return NetbakeError(f'the key "{fault["loc"][-1]}" is missing', place=place)
    subject = f'"{key}"' if key else "this"
    if kind == "literal_error":
        choices = [choice.strip("'") for choice in context["expected"].replace(" or ", ", ").split(", ")]
        return NetbakeError(f"{subject} cannot be {describe(value)}", place=place, hint=suggest(str(value), choices))
    if kind == "too_short":
        return NetbakeError(f"{subject} cannot be empty", place=place)
    expected = _EXPECTED.get(kind) or str(context.get("error") or fault["msg"].removeprefix("Input should be "))
    return NetbakeError(f"{subject} must be {expected}, but is {describe(value)}", place=place)


def spacing_hint(key: str) -> str:
    return "Put a space after the colon." if ":" in key else ""


def _section_at(model: type[Section], path: Sequence[int | str]) -> type[Section]:
    def sections(annotation: Any) -> Iterator[type[Section]]:
        if isinstance(annotation, type) and issubclass(annotation, Section):
            yield annotation
        for argument in get_args(annotation):
            yield from sections(argument)

    for step in path:
        for name, field in model.model_fields.items():
            if step == (field.alias or name) and (inner := next(sections(field.annotation), None)):
                model = inner
                break
    return model
