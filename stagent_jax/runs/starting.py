"""Lets training start from `model.path=WORKDIR`, by finding or writing that run's Hugging Face folder."""

from pathlib import Path

from stagent_jax import hosts
from stagent_jax.config import Config
from stagent_jax.errors import InputError
from stagent_jax.hosts import on_device
from stagent_jax.model.pretrained import save_pretrained
from stagent_jax.runs import forking, load
from stagent_jax.storage import workdir
from stagent_jax.storage.multihost import claim_together
from stagent_jax.storage.snapshots import split_step

_START, _SOURCE = "start", ".source"


async def with_model_folder[C: Config](config: C, folder: Path) -> C:
    """The config of the run in `folder`, with a model's folder in place of any workdir in `model.path`.

    That is the other run's export, if it has the weights asked for. Otherwise they are copied to `start/`,
    since that run may remove its checkpoint.
    """
    name = config.model.path
    if not await hosts.from_first(load.is_workdir, name):
        return config
    if not (path := await hosts.from_first(_existing, config, folder)):
        loaded = await on_device(
            lambda: load.load_agent(name, dtype="float32", mesh=config.mesh, domain=config.domain)
        )
        path, tokenizer = str(folder / _START), loaded.chat.tokenizer
        async with claim_together(folder):
            await hosts.from_first(_mark, folder / _START, name)
            await on_device(lambda: save_pretrained(loaded.model, loaded.params, path, tokenizer=tokenizer))
    return config.model_copy(update={"model": config.model.model_copy(update={"path": path})})


def _existing(config: Config, folder: Path) -> str:
    """The folder that has the weights already; or "", if they may be written to `start/`."""
    name, origin = config.model.path, forking.origin(config.fork, folder)
    if split_step(Path(name).expanduser().resolve())[0] == folder.resolve():
        raise InputError(f"model.path is this run's own workdir, {folder}. Choose another --workdir.")
    was = Path(workdir.read_config(origin).get("model", {}).get("path", ""))
    has_trained = workdir.has_checkpoints(origin) or any(origin.glob("*/checkpoints/*"))
    for copy in (origin / _START, was) if has_trained else ():
        if (copy / _SOURCE).is_file() and (copy / _SOURCE).read_text() == _resolved(name):
            return str(copy)
    if export := load.current_export(name):
        return str(export)
    if has_trained:
        raise InputError(
            f"{origin} was trained from other weights than model.path now has. Set it back to {was}, or "
            "choose another --workdir."
        )
    is_taken = any(folder.glob(f"{_START}/*")) and not (folder / _START / _SOURCE).exists()
    if is_taken or workdir.home(folder) != folder:
        raise InputError(
            f"{name} has not exported those weights, and {workdir.home(folder / _START)} cannot take a copy. "
            "Write them with experiments.export, and give that folder as model.path."
        )
    return ""


def _mark(copy: Path, name: str) -> None:
    copy.mkdir(exist_ok=True)
    (copy / _SOURCE).write_text(_resolved(name))


def _resolved(name: str) -> str:
    return str(Path(name).expanduser().resolve())
