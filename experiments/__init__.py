"""The commands, and the only place that joins the library and the tools. Each runs with `python -m`.

To train: gspo, sft, cascade and sweep. Before that: curate and fit. After it: evaluate, report, chat, serve
and export. `bench` measures speed. `schema`, `config`, `load` and `notebook` are for use from Python.
"""
