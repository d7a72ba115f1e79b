"""What a run stores: its `workdir`, with the `checkpoints`, `logs` and `report` in it.

`mirror` and `lease` keep a workdir in an object store, and `stages` a cascade's folders.
"""
