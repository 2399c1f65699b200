"""A study's folder: its settings, and one JSON file for each finished replication."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bayesdml.study.record import Record, Row

_SETTINGS = "study.json"
_RECORDS = "replication-*.json"


def claim(folder: Path, settings: Mapping[str, Any]) -> None:
    """Make `folder` this study's, unless it holds the replications of another."""
    folder.mkdir(parents=True, exist_ok=True)
    if not any(folder.glob(_RECORDS)):
        _write(folder / _SETTINGS, settings)
        return
    stored = read_settings(folder)
    if changed := [name for name, value in settings.items() if stored.get(name) != value]:
        raise ValueError(
            f"The folder '{folder}' holds a study that differs from this one in: "
            f"{', '.join(changed)}. Use another folder, or delete this one to start again."
        )


def read_settings(folder: Path) -> dict[str, Any]:
    if not (folder / _SETTINGS).is_file():
        raise FileNotFoundError(f"'{folder}' is not a study's folder: it has no {_SETTINGS}.")
    return dict(_read(folder / _SETTINGS))


def read_records(folder: Path) -> dict[int, Record]:
    records = {}
    for path in folder.glob(_RECORDS):
        stored = Record(**_read(path))
        records[stored.replication] = stored._replace(
            rows=tuple(Row(*row) for row in stored.rows),
            effect_errors=tuple((term, error) for term, error in stored.effect_errors),
            warnings=tuple(stored.warnings),
        )
    return dict(sorted(records.items()))


def write_record(folder: Path, record: Record) -> None:
    _write(folder / _RECORDS.replace("*", f"{record.replication:05}"), record._asdict())


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"'{path}' is damaged ({error}). Delete it and run again.") from error


def _write(path: Path, content: Mapping[str, Any]) -> None:
    # Renaming is atomic, so an interrupt cannot leave half a record.
    unfinished = path.with_suffix(".unfinished")
    unfinished.write_text(json.dumps(content))
    unfinished.replace(path)
