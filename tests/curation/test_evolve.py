import json
import re
import shutil

import pytest

from stagent_jax.data.curation import evolve
from stagent_jax.data.curation.taxonomy import Taxonomy
from stagent_jax.errors import InputError, RunError
from tests.curation.support import config_for, curate, embeddings, queries, write_log
from tests.llm.stand_in import stand_in

SEEDS = [*queries("Sum", 6), *queries("Ledger", 5), *queries("Fly", 2), "=1+1"]


def designer(request):
    """It first sees only sums, and finds ledgers when it is shown the bin that they fell into."""
    instructions, data = request["messages"][0]["content"], json.loads(request["messages"][1]["content"])
    if "queries" in data:
        path = ["ledgers"] if "under maths" in instructions else ["maths", "sums"]
        return json.dumps({"intents": [{"path": path, "description": path[-1], "tools": ["add"]}]})
    names = {"Sum": "sums", "Ledger": "ledgers" if '"ledgers"' in instructions else "other_maths"}
    return json.dumps(
        {"tags": {number: names.get(text.split()[0], "other") for number, text in data.items()}}
    )


def rounds(folder, reply=designer, **changes):
    write_log(folder, SEEDS * 2)
    with stand_in(reply) as (url, requests):
        annotator = {"url": url, "model": "m", "retries": 0}
        evolve(config_for(folder, "", **{"taxonomy": "", "annotator": annotator} | changes), folder / "grown")
    return Taxonomy.read(folder / "grown/taxonomy.toml"), requests


def correct(file, corrections):
    """As a spreadsheet in Finland would save it."""
    text = file.read_text("utf-8")
    for query, intent in corrections.items():
        text = re.sub(rf"(?m)^({query},\w+,)", rf"\g<1>{intent}", text)
    file.write_text(text.replace(",", ";"), "utf-16")


def test_it_mines_the_bins_until_stable_and_curation_can_use_the_result(tmp_path, capsys):
    taxonomy, _ = rounds(tmp_path, **{"evolve.rounds": 9})
    assert "is stable" in capsys.readouterr().out
    assert len(list(tmp_path.glob("grown/rounds/*/"))) == 3
    assert {leaf.path: len(leaf.examples) for leaf in taxonomy.leaves.values()} == {
        ("maths", "sums"): 6,
        ("maths", "ledgers"): 5,
        ("other",): 3,
    }
    assert "\n'=1+1,other," in (tmp_path / "grown/rounds/003/tags.csv").read_text("utf-8")

    write_log(tmp_path, queries("Ledger", 2, seed=1))
    with stand_in(embeddings) as (url, _):
        sets, _ = curate(tmp_path, url, taxonomy=str(tmp_path / "grown/taxonomy.toml"))
    assert [row["intent"] for row in sets["curated"]] == ["ledgers"] * 2


def test_a_persons_corrections_outlast_later_rounds_and_teach_the_llm(tmp_path):
    rounds(tmp_path)
    first, flight = tmp_path / "grown/rounds/001", SEEDS[-2]
    correct(first / "tags.csv", {flight: "Flying", SEEDS[0]: "other"})
    with pytest.raises(InputError, match=r"tags.csv:\d+: the correction 'flying' is no leaf"):
        rounds(tmp_path)

    with (first / "taxonomy.toml").open("a") as file:
        file.write('\n[flying]\ndescription = "Flights"\n')
    taxonomy, requests = rounds(tmp_path, **{"evolve.rounds": 2})
    assert taxonomy.leaves["flying"].examples == (flight,)
    assert f"{flight},flying,flying" in (tmp_path / "grown/rounds/003/tags.csv").read_text("utf-8")
    assert SEEDS[0] in taxonomy.leaves["other"].examples
    instructions, asked = (message["content"] for message in requests[-1]["messages"])
    assert flight in instructions
    assert flight not in asked


def test_a_change_that_only_the_first_round_would_read_is_refused(tmp_path):
    rounds(tmp_path)
    with pytest.raises(InputError, match=r"taxonomy is '.*intents.toml', and the rounds .* grew from ''"):
        rounds(tmp_path, taxonomy=str(tmp_path / "intents.toml"))


def test_deleting_an_early_round_or_a_column_loses_no_correction(tmp_path):
    rounds(tmp_path, **{"evolve.rounds": 2})
    shutil.rmtree(tmp_path / "grown/rounds/001")
    rounds(tmp_path)
    tags = tmp_path / "grown/rounds/003/tags.csv"
    tags.write_bytes(tags.read_bytes().replace(b"correction", b"fix"))
    with pytest.raises(InputError, match="no column is named `correction`"):
        rounds(tmp_path)


def test_it_can_start_from_a_taxonomy_that_exists(tmp_path):
    taxonomy, _ = rounds(tmp_path, taxonomy=str(tmp_path / "intents.toml"), **{"evolve.rounds": 2})
    assert list(taxonomy.leaves) == ["sums", "long_sums", "ledgers", "flying", "other"]


@pytest.mark.parametrize(
    ("intents", "message"),
    [
        ([], "no intent"),
        ([{"path": ["Two words"], "description": ""}], "snake_case"),
        ([{"path": ["sums"], "description": "", "tools": ["abacus"]}], "no tool 'abacus'"),
    ],
)
def test_an_unusable_proposal_ends_in_one_message(tmp_path, intents, message):
    with pytest.raises(RunError, match=message):
        rounds(tmp_path, lambda _: json.dumps({"intents": intents}))
