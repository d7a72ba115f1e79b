"""What a run stores: its `workdir`, with the `checkpoints` and `logs` in it. All of it takes plain data.

`mirror` and `lease` keep a workdir in an object store, and `stages` a pipeline's folders.
"""
