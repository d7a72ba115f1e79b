"""Saves and restores a run's state with orbax."""

from pathlib import Path
from typing import Any

import orbax.checkpoint as ocp

from stagent_jax.errors import InputError, describe
from stagent_jax.training.trainer import TrainState


class Checkpoints:
    """Each checkpoint has the arrays, and the run's place in its data as JSON. Saving is asynchronous."""

    def __init__(self, folder: Path, keep: int) -> None:
        options = ocp.CheckpointManagerOptions(max_to_keep=keep, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(folder.resolve(), options=options)

    @property
    def latest(self) -> int:
        """The last step that was saved whole, or 0."""
        return self._manager.latest_step() or 0

    def save(self, step: int, state: TrainState, position: dict[str, Any]) -> None:
        """Returns once the arrays are on the host, after which `state` may be donated."""
        items = ocp.args.Composite(state=ocp.args.StandardSave(state), position=ocp.args.JsonSave(position))
        self._manager.save(step, args=items, force=True)

    def restore(self, like: TrainState) -> tuple[TrainState, dict[str, Any]]:
        """The latest checkpoint, sharded as `like` is, whichever mesh saved it."""
        items = ocp.args.Composite(state=ocp.args.StandardRestore(like), position=ocp.args.JsonRestore())
        try:
            restored = self._manager.restore(self.latest, args=items)
        except Exception as error:
            cause = describe(error).partition("\n")[0][:200]
            raise InputError(
                f"The checkpoint {self._manager.directory / str(self.latest)} does not load ({cause}). "
                "Move it away to resume from the one before."
            ) from error
        return restored.state, restored.position

    def close(self) -> None:
        """Waits for the save in progress."""
        self._manager.close()
