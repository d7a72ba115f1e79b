"""The first stage: users' files become shards of masked rows, and bad rows are set aside."""

import dataclasses
import functools
import itertools
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from stagent_jax.data.curation.labels import LABEL_FIELDS
from stagent_jax.data.curation.masking import mask, mask_row
from stagent_jax.data.curation.rules import Rules, load_rules
from stagent_jax.data.curation.shards import Shards, save
from stagent_jax.data.curation.stages import Stage
from stagent_jax.data.queries import QUERY_COLUMNS, parse_query
from stagent_jax.errors import InputError
from stagent_jax.files.records import NoRecordsError, Record, read_records
from stagent_jax.files.text import OnFault
from stagent_jax.trajectory import Row

LONGEST_QUERY = 10_000

_FEW_BAD_ROWS, _CHECK_EVERY = 10, 10_000
_CUT_QUOTE = re.compile(r"""(['"])[^'"]*\.\.\.[^'"]*\1""")  # The mask would not know half an address.
_ROWS = pa.schema(
    {"query": pa.string(), "source": pa.string(), "fields": pa.large_string(), "masked": pa.bool_()}
)
_SET_ASIDE = pa.schema({"file": pa.string(), "line": pa.int64(), "cause": pa.string()})


@dataclasses.dataclass(frozen=True)
class Reader:
    files: Sequence[Path]
    column: str
    """The column that holds the query. If empty, `query`, `text` or `prompt`."""
    max_bad_share: float
    shard_rows: int
    rules: str
    """The reference that `load_rules` takes."""

    def read(self, stage: Stage) -> tuple[Shards, Shards]:
        """The good rows, in the order of the files, and the file, line and cause of each bad one."""
        set_aside = stage.each("file", len(self.files), functools.partial(self._read_file, stage.folder))
        rows = Shards(sorted(stage.folder.glob("rows-*.arrow")))
        if len(set_aside):  # Each of many small files may have passed with its few.
            [first] = set_aside.take([0], _SET_ASIDE.names).to_pylist()
            self._check_bad_rows(first["file"], first, len(rows), len(set_aside))
        return rows, set_aside

    def rows(self, number: int, faults: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        """One file's good rows, as they are stored. Its bad ones are added to `faults`."""
        path, name, good = self.files[number], self.names[number], 0
        rules = load_rules(self.rules)

        def set_aside(_path: Path, line: int, cause: str) -> None:
            faults.append({"file": name, "line": line, "cause": mask(_CUT_QUOTE.sub("'...'", cause))})
            if len(faults) % _CHECK_EVERY == 0:
                self._check_bad_rows(path, faults[0], good, len(faults))

        try:
            for line, row in self._parsed(path, rules, set_aside):
                safe = mask_row(row, rules.unmasked)
                masked, query = safe != row, safe.pop("query")
                if safe.get("id") != row.get("id"):  # It would name no row. Its file and line will.
                    del safe["id"]
                try:
                    fields = json.dumps(safe, ensure_ascii=False, allow_nan=False)
                except ValueError:
                    set_aside(path, line, "a number is too large to hold. Write it as text.")
                    continue
                good += 1
                yield {"query": query, "source": f"{name}:{line}", "fields": fields, "masked": masked}
        except NoRecordsError:
            if not faults and len(self.files) == 1:  # Among many, one may be from a quiet day.
                raise
        if faults:
            self._check_bad_rows(path, faults[0], good, len(faults))

    @functools.cached_property
    def names(self) -> list[str]:
        """The files' paths, relative to their common folder, and masked."""
        paths = [file.absolute() for file in self.files]
        common = os.path.commonpath([path.parent for path in paths])
        return [mask(os.fsencode(path.relative_to(common)).decode(errors="replace")) for path in paths]

    def _read_file(self, folder: Path, number: int) -> pa.Table:
        faults: list[dict[str, Any]] = []
        for part, rows in enumerate(itertools.batched(self.rows(number, faults), self.shard_rows)):
            save(folder / f"rows-{number:06}-{part:06}.arrow", pa.Table.from_pylist(rows, _ROWS))
        return pa.Table.from_pylist(faults, _SET_ASIDE)

    def _parsed(self, path: Path, rules: Rules, on_fault: OnFault) -> Iterator[tuple[int, Row]]:
        column = self.column.strip().lower()
        for record in read_records(path, [column] if column else QUERY_COLUMNS, on_fault):
            try:
                row = parse_query(_renamed(record, column, rules), rules.fields)
                if len(row["query"]) > LONGEST_QUERY:
                    raise InputError(f"the query is over {LONGEST_QUERY:,} characters. Shorten it.")
            except InputError as error:
                on_fault(path, record.line, str(error))
            else:
                yield record.line, row

    def _check_bad_rows(self, file: Path | str, first: dict[str, Any], good: int, bad: int) -> None:
        """Stops the run if too many rows are bad, and shows the `first`."""
        if good and bad <= max(_FEW_BAD_ROWS, self.max_bad_share * (good + bad)):
            return
        if good:
            remedy = " To go on without them, raise max_bad_share."
        elif first["cause"].startswith("no field is named"):
            remedy = " If another column holds the queries, name it in `column`."
        else:
            remedy = ""
        raise InputError(
            f"{file}:{first['line']}: {first['cause']} Of the {good + bad:,} rows read, "
            f"{bad:,} are bad.{remedy}"
        )


def _renamed(record: Record, column: str, rules: Rules) -> Record:
    """Renames `column` to `query`, and keeps a field that curation would overwrite as `source_NAME`."""
    if not isinstance(record.value, dict):
        return record
    known = (*LABEL_FIELDS, *rules.fields, *((column, "query") if column else ()))
    fields = rules.preprocess(record.fields(known))
    if column and column not in fields:
        raise InputError(f"no field is named `{column}` in {list(fields)[:20]}. Rename one.")
    query = {"query": fields.pop(column)} if column else {}
    for name in fields.keys() & {*LABEL_FIELDS, *query}:
        spare = f"source_{name}"
        while spare in fields:
            spare = f"source_{spare}"
        fields = {spare if each == name else each: value for each, value in fields.items()}
    return Record(record.path, record.line, query | fields, record.in_table)
