"""Each fast stage against a plain reference."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from experiments.bench.curation import corpus
from stagent_jax.data.curation import kcenter, lexical, ngrams, selection, semantic
from stagent_jax.data.curation.shards import Shards, from_matrix, save
from stagent_jax.data.curation.stages import Stage

TEXTS = st.lists(st.text("abAB １北京é!🚋", min_size=1, max_size=12), min_size=1, max_size=6)


def bare(texts):
    return ngrams.normalise(pa.array(texts))


def unit(vectors):
    return np.float32(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def points(count, width=8):
    return unit(np.random.default_rng(0).normal(size=(count, width)))


def shards_of(folder, size, **columns):
    table, paths = pa.table(columns), []
    for start in range(0, len(table), size):
        save(path := folder / f"{size}-{start}.arrow", table.slice(start, size))
        paths.append(path)
    return Shards(paths)


@given(left=TEXTS, right=TEXTS, n=st.integers(1, 4))
def test_similarity_is_that_of_plain_sets(left, right, n):
    expected = np.array([[corpus.similarity(a, b, n) for b in right] for a in left])
    pairs = min(len(left), len(right))
    assert ngrams.jaccard(bare(left[:pairs]), bare(right[:pairs]), n).tolist() == expected.diagonal().tolist()
    places, similarities = ngrams.closest(bare(left), bare(right), n)
    assert (places.tolist(), similarities.tolist()) == (expected.argmax(1).tolist(), expected.max(1).tolist())


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    paths, planted = corpus.write(tmp_path_factory.mktemp("log"), 4000, 4000)
    return Shards(paths).table(0)["query"].to_pylist(), planted


@pytest.mark.parametrize("threshold", [0.6, 0.8, 1.0])
def test_lsh_finds_planted_pairs_in_both_languages_and_drops_nothing_else(tmp_path, log, threshold):
    (texts, planted), config = log, lexical.LexicalConfig(threshold=threshold)
    twin, whole = (
        lexical.find_duplicates(
            Stage.open(tmp_path / str(size), None), shards_of(tmp_path, size, query=texts), config
        ).column("twin")
        for size in (1500, 4000)
    )
    assert twin.tolist() == whole.tolist()
    for row in np.flatnonzero(twin >= 0):
        assert twin[row] < row
        assert corpus.similarity(texts[row], texts[twin[row]], 3) >= threshold
    survivor = lexical.representatives(twin)
    assert (twin[survivor] < 0).all()
    assert len({texts[row] for row in survivor}) == len(set(survivor))
    for english in (True, False):
        pairs = [
            (a, b)
            for a, b in planted
            if texts[b].isascii() == english and corpus.similarity(texts[a], texts[b], 3) >= threshold
        ]
        assert np.mean([survivor[a] == survivor[b] for a, b in pairs]) >= 0.95


def test_semantic_duplicates_are_those_of_a_plain_greedy_loop(monkeypatch):
    monkeypatch.setattr(semantic, "_BLOCK", 64)
    vectors, kept = points(400, width=5), []
    for row, vector in enumerate(vectors):
        if (vectors[kept] @ vector < 0.9).all():
            kept.append(row)
    twin, similarity = semantic.greedy_duplicates(vectors, semantic.SemanticConfig(threshold=0.9))
    assert np.flatnonzero(twin < 0).tolist() == kept
    assert set(twin[twin >= 0]) <= set(kept)
    np.testing.assert_allclose(similarity[twin >= 0], (vectors * vectors[twin]).sum(1)[twin >= 0], atol=1e-5)


def test_the_approximate_index_finds_nearly_all_paraphrases():
    first = points(2048, width=32)
    vectors = np.concatenate([first, unit(first + np.random.default_rng(1).normal(0, 0.04, first.shape))])
    twin, _ = semantic.greedy_duplicates(vectors, semantic.SemanticConfig(exact_up_to=100))
    assert (twin[:2048] < 0).all()
    assert np.mean(twin[2048:] == np.arange(2048)) > 0.95


def test_queries_meet_only_within_their_pair_of_intents(tmp_path):
    rows = shards_of(
        tmp_path,
        4,
        vector=from_matrix(np.ones((6, 1), np.float16)),
        intent=[0, 1, 0, 1, 0, 2],
        second=[-1, -1, 1, 0, -1, 0],
    )
    found = semantic.find_duplicates(
        Stage.open(tmp_path / "stage", None), rows, rows, semantic.SemanticConfig()
    )
    assert dict(zip(found.column("row"), found.column("twin"), strict=True)) == {4: 0, 3: 2}


@pytest.mark.parametrize("shortlist", [16, 4096])
def test_k_center_chooses_what_plain_greedy_does_in_fewer_passes(monkeypatch, shortlist):
    monkeypatch.setattr(kcenter, "_SHORTLIST", shortlist)
    vectors, plain = points(500), [0]
    while len(plain) < 100:
        plain.append((vectors @ vectors[plain].T).max(1).argmin())
    cover = kcenter.Cover.empty(500)
    cover.add(vectors, [0])
    assert len(list(kcenter.grow(cover, vectors, 100))) < 30
    assert cover.centres.tolist() == sorted(plain)
    assert cover.nearest.tolist() == np.array(plain)[(vectors @ vectors[plain].T).argmax(1)].tolist()


def test_k_center_fills_its_size_from_equal_points():
    vectors, cover = np.ones((9, 1), np.float32), kcenter.Cover.empty(9)
    list(kcenter.grow(cover, vectors, 4))
    assert len(cover.centres) == 4


def test_selection_gives_each_intent_its_quota_and_resumes_midway(tmp_path, monkeypatch):
    monkeypatch.setattr(kcenter, "_SHORTLIST", 8)
    monkeypatch.setattr(selection, "_SAVE_SECONDS", -1)
    vectors, intents, passes, add = points(300), np.zeros(300, int), [], kcenter.Cover.add
    vectors[292:], intents[292:] = vectors[0], 1  # Distance alone would never choose these.
    rows = shards_of(tmp_path, 100, vector=from_matrix(vectors))

    def spread(name, most_passes):
        def counted(*arguments):
            passes.append(name)
            if passes.count(name) == most_passes:
                raise KeyboardInterrupt
            add(*arguments)

        monkeypatch.setattr(kcenter.Cover, "add", counted)
        stage = Stage.open(tmp_path / name, None)
        return selection.select_diverse(stage, rows, intents, 0.2, "pool", np.arange(300), 50)[0]

    whole = spread("whole", None)
    with pytest.raises(KeyboardInterrupt):
        spread("cut", len(passes) - 2)
    assert spread("cut", None).tolist() == whole.tolist()
    assert passes.count("cut") == passes.count("whole") + 1
    assert (len(whole), intents[whole].sum()) == (50, 5)


def test_a_held_out_query_leaks_by_its_wording_or_its_meaning(tmp_path):
    texts = ["the way to the old harbour", "rain", "The way to the old harbours?", "showers", "a cafe"]
    rows = shards_of(
        tmp_path, 2, query=texts, vector=from_matrix(np.eye(4, dtype=np.float16)[[0, 1, 2, 1, 3]])
    )
    leaks = selection.leaks(rows, np.array([2, 3, 4]), np.array([0, 1]), lexical.LexicalConfig(), 0.9)
    assert (leaks.row.tolist(), leaks.twin.tolist()) == ([2, 3], [0, 1])
