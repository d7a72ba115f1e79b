"""Finds the figures and names in an answer, and whether its episode supports them: the offline veto.

`evidence` tells whether a fact appears in a source at all. `binding` tells whether a figure is said of the
right thing. Each step below builds on those above it:

    words           lexicon, cues                  The English and Chinese that the rest knows.
    any text        figures, names, chinese_names  Quantities, times, dates and names.
    tools' results  records, catalogue             Each figure, with its record, role and way of travel.
    the answer      clauses, subjects, reading     Each clause, with the records that it speaks of.
    one figure      roles, arithmetic, workings    Which of those figures it may restate, or come from.
"""
