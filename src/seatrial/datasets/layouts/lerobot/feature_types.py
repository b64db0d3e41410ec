"""The feature types that the `datasets` library writes into a table's metadata.

The loaders of LeRobot v2 use `datasets` 3, which raises on a type that a later version wrote. Where a column
has no stated type, every version infers one from the column itself.
"""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import pyarrow as pa

_KEY = b"huggingface"
KNOWN_TO_DATASETS_3 = frozenset(
    {"Value", "ClassLabel", "Translation", "TranslationVariableLanguages", "LargeList", "Sequence"}
    | {"Array2D", "Array3D", "Array4D", "Array5D", "Audio", "Image", "Video", "Pdf"}
    | {"VideoFrame"}  # lerobot registers this one
)
_UNPARSED = "metadata that is not JSON"


def unreadable_types(table: pa.Table) -> tuple[str, ...]:
    """Return what `datasets` 3 would raise on in the table's metadata."""
    stated = (table.schema.metadata or {}).get(_KEY)
    return () if stated is None else _unreadable(stated)


@lru_cache(16)
def _unreadable(stated: bytes) -> tuple[str, ...]:
    features = _features(stated)
    if features is None:
        return (_UNPARSED,)
    return tuple(f"the feature type {name}" for name in sorted(set(_types(features)) - KNOWN_TO_DATASETS_3))


def for_datasets_3(table: pa.Table) -> pa.Table:
    """Return the table with metadata that `datasets` 3 and later versions all read."""
    if not unreadable_types(table):
        return table
    metadata = dict(table.schema.metadata)
    renamed = {key: _renamed(feature) for key, feature in (_features(metadata[_KEY]) or {}).items()}
    known = {key: feature for key, feature in renamed.items() if set(_types(feature)) <= KNOWN_TO_DATASETS_3}
    return table.replace_schema_metadata(metadata | {_KEY: json.dumps({"info": {"features": known}})})


def _features(stated: bytes) -> dict[str, Any] | None:
    try:
        return dict(json.loads(stated).get("info", {}).get("features") or {})
    except (AttributeError, RecursionError, TypeError, ValueError):
        return None


def _types(feature: Any) -> Iterator[str]:
    if isinstance(feature, dict):
        if isinstance(feature.get("_type"), str):
            yield feature["_type"]
        feature = list(feature.values())
    if isinstance(feature, list):
        for inner in feature:
            yield from _types(inner)


def _renamed(feature: Any) -> Any:
    """Give each `List` its earlier name, `Sequence`."""
    if isinstance(feature, list):
        return [_renamed(inner) for inner in feature]
    if not isinstance(feature, dict):
        return feature
    renamed = {key: _renamed(inner) for key, inner in feature.items()}
    return renamed | {"_type": "Sequence"} if feature.get("_type") == "List" else renamed
