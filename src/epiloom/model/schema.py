"""The JSON Schema of a model file, which gives editors completion."""

import re
from typing import Any, Literal

from pydantic import Field
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from epiloom.model.loading import Include, NamedTable
from epiloom.model.model import Model
from epiloom.model.templates import TEMPLATES


class ModelFile(Model):
    """A compartmental model for epiloom. Time is in days, and every rate is per day.

    Attributes:
        template: Gives the compartments and flows of a usual chain.
        include: Other model files, which are joined to this one.
        tables: Files that several keys read, by name.
    """

    compartments: tuple[str, ...] = Field(default=(), min_length=1)
    template: Literal[TEMPLATES] | None = None  # type: ignore[valid-type]
    include: str | Include | list[str | Include] | None = None
    tables: dict[str, str | NamedTable] = {}


def _meanings(kind: type) -> dict[str, str]:
    """Of each key, from the Attributes in the docstrings of a class and its bases."""
    text = "\n".join(
        base.__doc__ or "" for base in kind.__mro__[::-1] if base.__module__.startswith("epiloom")
    )
    found = re.findall(r"^( +)(\w+): (.*(?:\n\1 +.*)*)", text, re.MULTILINE)
    return {key.removesuffix("_"): " ".join(meaning.split()) for _, key, meaning in found}


class _ForToml(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])  # TOML has no null

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        is_plain = isinstance(schema.get("default"), str | int | float)
        return super().default_schema(schema) if is_plain else self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        found = super().model_schema(schema)
        found["description"] = " ".join(
            found.get("description", "").split("Attributes:")[0].split()
        )
        for key, meaning in _meanings(schema["cls"]).items():
            found["properties"].get(key, {})["description"] = meaning
        return found


def schema() -> dict[str, Any]:
    found = ModelFile.model_json_schema(schema_generator=_ForToml)
    return {"$schema": _ForToml.schema_dialect, **found}
