"""Measures the product's real code paths.

Each benchmark that `__main__` names is the module of that name, with a `run(harness)`. They share `harness`,
`results`, `machine`, `floors`, `synthetic`, `generation` and `loop`; `peers/` has the other sides.
`tools`, `veto/` and `curation/` are commands of their own.
"""
