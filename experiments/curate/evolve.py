"""Grows a taxonomy of intents from seed queries with an LLM, a round at a time.

python -m experiments.curate.evolve --config=curate --config.input=FILE --workdir=DIR \\
    --config.annotator.url=URL --config.annotator.model=NAME [--config.taxonomy=FILE_TO_START_FROM]

Between rounds, edit the last round's taxonomy.toml, and fill in `correction` in its tags.csv.
"""

import asyncio
import csv
import hashlib
import heapq
import io
import json
import math
from pathlib import Path
from typing import Any

from experiments.curate import command
from experiments.curate.config import CurateConfig
from stagent_jax.data.curation.evolution import Grower, Tags, with_tagged_examples
from stagent_jax.data.curation.reading import Reader
from stagent_jax.data.curation.taxonomy import OTHER, Taxonomy
from stagent_jax.errors import InputError, RunError
from stagent_jax.files.records import read_records
from stagent_jax.files.writing import write_json, write_whole
from stagent_jax.llm import Endpoint, EndpointError

_COLUMNS = ("query", "intent", "correction")
_FORMULA = ("=", "+", "-", "@", "'")  # A spreadsheet would run a cell that starts so, or drop the quote.


def evolve(config: CurateConfig, workdir: Path) -> None:
    endpoint = Endpoint(config.annotator, "annotator", workdir / "llm")
    reader, start = command.reader(config, workdir), _start(config)
    grower = Grower(endpoint, command.tool_schemas(config), config.evolve)
    first = "" if start.intents else OTHER  # With no taxonomy yet, every query is in the bin to be mined.
    inputs = [*reader.files, Path(config.taxonomy).expanduser()] if config.taxonomy else reader.files
    with command.claim(workdir, ".evolution", ("rounds", "taxonomy.toml"), inputs):
        _keep_origin(config, workdir)
        for _ in range(config.evolve.rounds):
            if done := _rounds(workdir):
                number, last = int(done[-1].name) + 1, _read_round(done[-1])
            else:
                number, last = 1, (start, dict.fromkeys(_seeds(config, reader), first), {})
            folder = workdir / f"rounds/{number:03}"
            if _round(config, grower, folder, *last):
                print("The taxonomy is stable.")
                break
        else:
            print(
                f"Correct taxonomy.toml and tags.csv in {folder}, and run it with --workdir={workdir} again."
            )
        print(f"To curate with it: --config.taxonomy={workdir / 'taxonomy.toml'}")


def _rounds(workdir: Path) -> list[Path]:
    """Those that are complete. A person may have deleted an early one, or made a copy under another name."""
    return sorted(file.parent for file in workdir.glob("rounds/[0-9][0-9][0-9]/tags.csv"))


def _keep_origin(config: CurateConfig, workdir: Path) -> None:
    """Only the first round reads these settings, so a later change of one would do nothing."""
    origin = config.model_dump(mode="json", include={"input", "column", "seed", "taxonomy"})
    origin["evolve.seeds"], file = config.evolve.seeds, workdir / "rounds/origin.json"
    if not (_rounds(workdir) and file.exists()):
        file.parent.mkdir(exist_ok=True)
        write_json(file, origin)
    for field, value in json.loads(file.read_bytes()).items():
        if origin[field] != value:
            raise InputError(
                f"{field} is {origin[field]!r}, and the rounds in {workdir} grew from {value!r}. Give that "
                "to go on with them, or choose another --workdir."
            )


def _round(
    config: CurateConfig, grower: Grower, folder: Path, old: Taxonomy, before: Tags, corrections: Tags
) -> bool:
    """Says whether it changed so little that the taxonomy is stable."""

    async def ask() -> tuple[Taxonomy, Tags]:
        async with grower.endpoint:
            return await grower.next_round(old, before, corrections)

    calls = len(grower.bins(old, before | corrections)) + math.ceil(len(before) / config.evolve.batch)
    command.announce(config, calls, f"the annotator, {config.annotator.model}, in round {int(folder.name)}")
    try:
        taxonomy, tags = asyncio.run(ask())
    except EndpointError as error:
        raise RunError(f"{error} Mend that and run again: the replies so far are kept.") from None

    folder.mkdir(parents=True, exist_ok=True)
    taxonomy.write(folder / "taxonomy.toml")
    with_tagged_examples(taxonomy, tags).write(folder.parents[1] / "taxonomy.toml")
    standing = {query: name for query, name in corrections.items() if tags[query] == name}
    _write_tags(folder / "tags.csv", tags, standing)
    added = [name for name in taxonomy.leaves if name not in old.leaves]
    kept = sum(tags[query] == name for query, name in (before | corrections).items()) / len(tags)
    print(f"New leaves: {', '.join(added) or 'none'}. {kept:.0%} of the tags are unchanged.")
    return not added and kept >= config.evolve.stable


def _start(config: CurateConfig) -> Taxonomy:
    return command.taxonomy(config.taxonomy) if config.taxonomy else Taxonomy(())


def _seeds(config: CurateConfig, reader: Reader) -> list[str]:
    """Distinct queries in a random order, drawn in one pass."""

    def lot(query: str) -> bytes:
        return hashlib.sha256(f"{config.seed} {query}".encode()).digest()

    drawn, count, faults = set[str](), config.evolve.seeds, 0
    for number in range(len(reader.files)):
        bad: list[dict[str, Any]] = []
        for row in reader.rows(number, bad):
            drawn.add(row["query"])
            if len(drawn) > 8 * count:
                drawn = set(heapq.nsmallest(count, drawn, lot))
        faults += len(bad)
    print(f"Drew {min(count, len(drawn)):,} seed queries, and passed over {faults:,} bad rows.")
    return heapq.nsmallest(count, drawn, lot)


def _read_round(folder: Path) -> tuple[Taxonomy, Tags, Tags]:
    """Its taxonomy, tags and corrections, as a person has left them."""
    taxonomy = command.taxonomy(folder / "taxonomy.toml")
    tags, corrections = dict[str, str](), dict[str, str]()
    for record in read_records(folder / "tags.csv", _COLUMNS[:1]):
        with record.located():
            fields = record.fields(_COLUMNS)
            if "correction" not in fields:
                raise InputError("no column is named `correction`. Restore the header.")
            query, correction = fields["query"].removeprefix("'"), fields["correction"].lower()
            if correction and correction not in taxonomy.labels:
                raise InputError(
                    f"the correction {correction!r} is no leaf or bin of taxonomy.toml. Add it there."
                )
        if query:
            tags[query] = fields.get("intent", "")
            corrections |= {query: correction} if correction else {}
    return taxonomy, tags, corrections


def _write_tags(path: Path, tags: Tags, corrections: Tags) -> None:
    """Grouped by intent, and with the mark by which a spreadsheet knows UTF-8."""
    writer = csv.writer(text := io.StringIO())
    writer.writerow(_COLUMNS)
    for query in sorted(tags, key=tags.__getitem__):
        writer.writerow(["'" * query.startswith(_FORMULA) + query, tags[query], corrections.get(query, "")])
    write_whole(path, ["\ufeff", text.getvalue()])


if __name__ == "__main__":
    command.run(evolve, __doc__)
