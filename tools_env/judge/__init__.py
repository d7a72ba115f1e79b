"""The offline judge: a checker in each row, and the veto on facts that no tool supports.

Each module builds on those above it:

    any text     words.toml, figures, reading    Sentences, clauses, names, figures, and what a word signals.
    the episode  evidence, check, needs          The tools' records, and which of them hold the needed facts.
    one figure   labels, arithmetic, veto        What it is said of, and whether a source gives that.
    the answer   statement, plainness, acts      Whether it asserts the facts, declines or asks, and no more.
    the score    presentation, offline
"""
