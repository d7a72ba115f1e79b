"""How an application plugs its own tasks, checker and config fields into the library."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

import pydantic

from stagent_jax.config.schema import Config, Dataset
from stagent_jax.data.queries import Fields
from stagent_jax.envs.toolbox import Toolbox
from stagent_jax.errors import InputError
from stagent_jax.plugins import Code, load_object, name_of
from stagent_jax.reward.llm_judge import RUBRIC
from stagent_jax.settings import Settings
from stagent_jax.trajectory import Row, Score, Trajectory

type Split = Literal["train", "heldout"]


class Domain:
    """What an application adds to `tools.servers` and `reward`. Subclass it, and name it in `config.domain`.

    Every part is optional, and this class is the domain of a config that names none.
    """

    groups: ClassVar[Mapping[str, Settings]] = {}
    """Groups of the config, each replaced by an instance of a subclass with more fields or other defaults."""
    fields: ClassVar[Fields] = {}
    """Its own fields of a query, each with the function that checks it as a file is read."""
    rubric: ClassVar[Path] = RUBRIC
    """The LLM judge's rubric, unless the config names one."""
    episode_view: ClassVar[Path | None] = None
    """A script that adds a panel to each episode in the report."""

    def __init__(self, config: Config) -> None:
        self.config = config

    def tasks(self, split: Split) -> list[Row]:
        """Generates the rows of a run that has no file of them."""
        return []

    async def demonstrations(self, tools: Toolbox) -> list[dict[str, Any]]:
        """Generates the conversations of SFT without a file. Each has `messages`, `tools` and `source`."""
        return []

    def check(self, row: Row, trajectory: Trajectory) -> Score | None:
        """Scores an episode offline, or gives None if its row has no checker."""
        return None

    def require_checkers(self, rows: Sequence[Row]) -> None:
        """Refuses rows that `check` cannot score. It is called when nothing else would score them."""
        if rows and type(self).check is Domain.check:
            raise InputError(
                "Nothing would score the episodes. Set env.factory to your Env, or reward.function to your "
                "own function, or reward.judge.url and reward.judge.model to an LLM judge."
            )


def load_domain(code: Any) -> type[Domain]:
    domain = load_object(code, "domain") if code else Domain
    if not (isinstance(domain, type) and issubclass(domain, Domain)):
        raise InputError(f"domain is {name_of(code)!r}. Give a subclass of stagent_jax.Domain.")
    return domain


def with_domain[S: Settings](schema: type[S], code: Any) -> type[S]:
    """`schema` with the domain's groups in place of its own. One that is no `Config` is returned as it is."""
    domain: Any = load_domain(code) if issubclass(schema, Config) else Domain
    return schema if domain is Domain else _extended(schema, code, domain)


@functools.cache
def _extended(schema: Any, code: Any, domain: type[Domain]) -> Any:
    fields: dict[str, Any] = {name: (type(group), group) for name, group in domain.groups.items()}
    own: dict[str, Any] = {name: each for name, each in fields.items() if name in Dataset.model_fields}
    dataset: Any = pydantic.create_model("Dataset", __base__=Dataset, **own)
    fields["datasets"] = dict[str, dataset], Config.model_fields["datasets"]
    fields["domain"] = Code, pydantic.Field(code, description=Config.model_fields["domain"].description)
    return pydantic.create_model(schema.__name__, __base__=schema, __module__=schema.__module__, **fields)
