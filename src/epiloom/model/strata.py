"""The parts of a model that give its compartments axes: strata, strains and stages."""

import itertools
import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from epiloom.data.arrays import read_array, read_journeys, read_labels
from epiloom.data.fields import Label, OneOrMore
from epiloom.data.sources import is_frame
from epiloom.data.tables import Table
from epiloom.errors import InputError
from epiloom.model.fields import Number, ValueField
from epiloom.model.parts import MOST_CELLS, MOST_STAGES, TableField, from_file, require_distinct
from epiloom.settings import Section

STRAIN, HISTORY = "strain", "history"
MOST_STRAINS = 8  # with a full history, which has a level for every subset


def _listed(levels: Any) -> Any:
    if isinstance(levels, int) and not isinstance(levels, bool):
        if levels > MOST_CELLS:
            raise InputError("", f"the limit is {MOST_CELLS:,}.")
        return range(levels)
    if isinstance(levels, str | os.PathLike | Table):
        return from_file(read_labels, levels)
    return levels.tolist() if hasattr(levels, "tolist") else levels


class _Levelled(Section):
    levels: Annotated[
        tuple[str, ...], Field(min_length=1), BeforeValidator(_listed, list[Label] | int | str)
    ]

    @field_validator("levels")
    @classmethod
    def _distinct(cls, levels: tuple[str, ...]) -> tuple[str, ...]:
        require_distinct("", levels)
        return levels


class Regroup(Section):
    """The age bands that contact matrices are given in, where those are not the model's.

    `from` and `to` are the lowest age of each band, in the tables and in the model. `population`
    is by the tables' bands, and `levels` names those if the tables have labels.
    """

    from_: tuple[Number, ...] = Field(alias="from", min_length=1)
    to: tuple[Number, ...] = Field(min_length=1)
    levels: tuple[str, ...] | None = None
    population: TableField

    @property
    def labels(self) -> tuple[str, ...]:
        return _band_labels(self.from_, self.levels)

    @field_validator("population")
    @classmethod
    def _read(cls, population: Any, info: ValidationInfo) -> Any:
        labels = _band_labels(info.data.get("from_", ()), info.data.get("levels"))
        return _inline(population, [labels])

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key, edges in [("from", self.from_), ("to", self.to)]:
            if any(low >= high for low, high in itertools.pairwise(edges)):
                raise InputError(key, "should be the lowest age of each band, in ascending order.")
        if self.to[0] != self.from_[0] or self.to[-1] > self.from_[-1]:
            raise InputError(
                "to",
                f"must begin at {self.from_[0]:g}, or people would be lost, and cannot go past "
                f"{self.from_[-1]:g}, since the open top band cannot be split.",
            )
        if len(self.labels) != len(self.from_):
            raise InputError("levels", "needs a name for each band in from.")
        return self


def _band_labels(edges: tuple[float, ...], levels: tuple[str, ...] | None) -> tuple[str, ...]:
    return levels or tuple(map(str, range(len(edges))))


def _inline(table: Any, levels: list[tuple[str, ...]]) -> Any:
    from_path = isinstance(table, str)
    return from_file(read_array, table, levels, plain=True) if from_path else table


class Setting(Section):
    """The contacts made in one setting, such as school, and a `weight` that may vary with time."""

    contacts: TableField
    weight: ValueField = 1.0


class Travel(Section):
    """People make the share `strength` of their contacts elsewhere, in proportion to `journeys`.

    `journeys` is a matrix from row to column, or a table of `origin`, `destination` and `flow`.
    With `subset`, that table may hold places that the model lacks, which are left out.
    """

    journeys: TableField
    strength: ValueField
    subset: bool = False


class Stratum(_Levelled):
    """An axis of all compartments, or of some. `levels` is names, a count, or a table's path.

    `contacts[i][j]` is the daily contacts that one person in level i has with level j. By default
    people meet only their own level. `shares` divides up any total that does not vary by level.
    `titles` name the levels in figures: a list, or a column of the table of levels.
    """

    titles: OneOrMore = ()
    compartments: OneOrMore = ()
    shares: ValueField | None = None
    mixing: Literal["separate", "proportionate"] | None = None
    regroup: Regroup | None = None
    contacts: TableField | None = None
    settings: dict[str, Setting] = {}
    travel: Travel | None = None

    @property
    def mixed_by(self) -> str | None:
        """The key that lets its levels meet, if any does."""
        keys = [key for key in ("contacts", "settings", "travel") if getattr(self, key)]
        return keys[0] if keys else "mixing" if self.mixing == "proportionate" else None

    @model_validator(mode="before")
    @classmethod
    def _read_titles(cls, fields: Any) -> Any:
        if not (isinstance(fields, Mapping) and isinstance(column := fields.get("titles"), str)):
            return fields
        if not isinstance(fields.get("levels"), str | os.PathLike | Table):
            raise InputError("titles", "names a column, but levels is no table. Give a list.")
        return {**fields, "titles": from_file(read_labels, fields["levels"], column)}

    @field_validator("contacts", "settings")
    @classmethod
    def _read_contacts(cls, given: Any, info: ValidationInfo) -> Any:
        if "levels" not in info.data or "regroup" not in info.data:
            return given
        regroup = info.data["regroup"]
        levels = [regroup.labels if regroup else info.data["levels"]] * 2
        if info.field_name == "contacts":
            return _inline(given, levels)
        return type(given)(
            {
                name: setting.model_copy(update={"contacts": _inline(setting.contacts, levels)})
                for name, setting in given.items()
            }
        )

    @field_validator("travel", mode="before")
    @classmethod
    def _read_journeys(cls, travel: Any, info: ValidationInfo) -> Any:
        travel = dict(travel) if isinstance(travel, Travel) else travel
        table: Any = travel.get("journeys") if isinstance(travel, Mapping) else None
        long = is_frame(table) and "origin" in table
        if "levels" in info.data and (long or isinstance(table, str | os.PathLike)):
            arguments = info.data["levels"], travel.get("subset") is True
            return {**travel, "journeys": from_file(read_journeys, table, *arguments)}
        return travel

    @model_validator(mode="after")
    def _check(self) -> Self:
        stated = [key for key in ("mixing", "contacts", "settings", "travel") if getattr(self, key)]
        if len(stated) > 1:
            raise InputError("", f"has both {stated[0]} and {stated[1]}. Keep one.")
        if self.regroup and not (self.contacts or self.settings):
            raise InputError("regroup", "goes with contacts or settings.")
        if self.regroup and len(self.regroup.to) != len(self.levels):
            raise InputError("regroup.to", f"needs an age for each of {len(self.levels)} levels.")
        if self.titles and len(self.titles) != len(self.levels):
            raise InputError("titles", f"needs one for each of {len(self.levels)} levels.")
        require_distinct("titles", self.titles)
        require_distinct("compartments", self.compartments)
        return self


class Strains(_Levelled):
    """Strains, as the axis `strain` of the infected compartments, and perhaps `history` of all.

    `cross_immunity` is "none", "complete", or the share by which a past infection cuts the risk
    from another strain. `history` remembers every past strain ("full") or only the "latest".
    """

    cross_immunity: ValueField
    history: Literal["full", "latest"] | None = None
    waning: ValueField | None = None
    compartments: OneOrMore = ()

    @property
    def is_partial(self) -> bool:
        return self.cross_immunity not in ("none", "complete")

    @property
    def memory(self) -> str | None:
        """Which history is kept. Partial immunity needs one."""
        return self.history or ("full" if self.is_partial else None)

    @property
    def histories(self) -> list[tuple[str, ...]]:
        """The strains remembered at each level of `history`."""
        sizes = range(len(self.levels) + 1 if self.memory == "full" else 2)
        return [past for size in sizes for past in itertools.combinations(self.levels, size)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.waning is not None and not self.memory:
            raise InputError("waning", "forgets past strains, so it needs a history.")
        if self.memory == "full" and len(self.levels) > MOST_STRAINS:
            raise InputError("history", f'can be "full" for {MOST_STRAINS} strains. Use "latest".')
        if self.memory and (odd := [x for x in self.levels if x == "naive" or "+" in x]):
            raise InputError("levels", f"{odd[0]!r} would be taken for a history. Rename it.")
        if self.compartments and self.cross_immunity == "none" and not self.memory:
            raise InputError("compartments", "cannot be chosen: each strain has a copy of all.")
        return self


class Stages(Section):
    """Erlang stages: the stay in a compartment has sd `mean` / sqrt(`count`).

    `exits` are the flows that end the stay, in proportion to their rates. Without a `mean`, the
    stay keeps the one that those rates give.
    """

    count: int = Field(ge=1, le=5 * MOST_STAGES)
    mean: ValueField | None = None
    exits: OneOrMore = ()


def levels_of(strata: Mapping[str, Stratum], strains: Strains | None) -> dict[str, tuple[str, ...]]:
    """The levels of each axis that users can name, in the order of results."""
    levels = {STRAIN: strains.levels} if strains else {}
    if strains and strains.memory:
        levels[HISTORY] = tuple("+".join(past) or "naive" for past in strains.histories)
    for name in levels.keys() & strata.keys():
        raise InputError(f"strata.{name}", "is an axis that strains already make. Rename it.")
    return levels | {name: stratum.levels for name, stratum in strata.items()}
