"""The packaged configs: `--config=demo` names `configs/demo.py` from any folder."""
