"""Add the stages that compare documents, which must first know each part's shared opening."""

from collections.abc import Iterable
from dataclasses import replace

from pipelines._recipe.model import Dedup
from pipelines._stages.own_text import OpeningStage, OwnText
from pipelines._stages.signatures import SignaturesStage
from pipelines._stages.stage import Stage
from pipelines._stages.tables import SourceTables
from pipelines._streams.order import first_units


def own_texts(tables: SourceTables, dedup_key: str | None = None) -> list[OwnText]:
    """For each part. Reads its first unit here and now, unless the opening is cached."""
    found = [OwnText(part.text, part.special) for part in tables.catalog.spec.parts] or [OwnText()]
    if dedup_key:
        found = [OwnText(dedup_key, is_key=True)] * len(found)
    tables = replace(tables, keeps_text=True)  # for the unit's other stages
    for unit in first_units(tables.catalog):
        stage = OpeningStage(found[unit.part])
        opening = tables.computed(unit, [stage]).entry(stage.name).header["opening"]
        found[unit.part] = replace(stage.own, opening=opening)
    return found


def with_stages(tables: SourceTables, stages: Iterable[Stage]) -> SourceTables:
    """One more for each part."""
    both = zip(tables.steps, stages, strict=True)
    return replace(tables, steps=tuple(replace(s, stages=(*s.stages, new)) for s, new in both))


def signed(tables: SourceTables, group: Dedup | None) -> SourceTables:
    """With what the group compares, if the hashes of the documents are not enough."""
    key = tables.catalog.spec.dedup_key
    if group and group.rule == "near":
        both = zip(own_texts(tables), own_texts(tables, key), strict=True)
        return with_stages(tables, (SignaturesStage(key, *each) for each in both))
    if group and key:
        return with_stages(tables, [SignaturesStage(key)] * len(tables.steps))
    return tables
