"""What a run calls on: its tool servers, and the endpoints that its config names."""

import collections
import contextlib
import dataclasses
import statistics
from collections.abc import AsyncIterator
from pathlib import Path

import jax

from experiments.schema import Config
from stagent_jax import hosts
from stagent_jax.agent import Toolbox, endpoint_users
from stagent_jax.trajectory import Row
from stagent_jax.envs.users import Users, scripted_user
from stagent_jax.errors import InputError
from stagent_jax.llm import Endpoint, EndpointConfig
from stagent_jax.reward import Judge, RewardConfig, make_judge

ROLES = ("judge", "user", "teacher")


@dataclasses.dataclass(frozen=True)
class Services:
    tools: Toolbox
    judge: Endpoint | None = None
    user: Endpoint | None = None
    teacher: Endpoint | None = None

    @property
    def users(self) -> Users:
        return endpoint_users(self.user) if self.user else scripted_user

    def judge_for(self, config: RewardConfig, rows: list[Row]) -> Judge:
        return make_judge(config, rows, self.judge, schemas_for=self.tools.schemas_for)

    def take_metrics(self) -> dict[str, float]:
        """The tools' and the endpoints' figures since they were last taken."""
        return self.tools.take_metrics() | self.take_endpoint_figures()

    def take_endpoint_figures(self) -> dict[str, float]:
        """Counts of calls, tokens and cost, named as in `judge/cost`."""
        return {
            f"{role}/{name}": value
            for role in ROLES
            if (endpoint := getattr(self, role))
            for name, value in endpoint.take_metrics().items()
        }


@contextlib.asynccontextmanager
async def open_services(config: Config, workdir: Path, *, teacher: bool = False) -> AsyncIterator[Services]:
    """Nothing is written until an endpoint is first called."""
    async with contextlib.AsyncExitStack() as stack:

        async def connect(settings: EndpointConfig, field: str) -> Endpoint | None:
            if not settings.is_set:
                return None
            if "://" in settings.cache:
                raise InputError(f"{field}.cache is a URL. Give a local folder, or leave it in the workdir.")
            own = settings if field == "teacher" else _for_this_host(settings, workdir / "llm")
            return await stack.enter_async_context(Endpoint(own, field, workdir / "llm"))

        yield Services(
            judge=await connect(config.reward.judge, "reward.judge"),
            user=await connect(config.user, "user"),
            teacher=await connect(config.teacher, "teacher") if teacher else None,
            tools=await stack.enter_async_context(Toolbox(config.tools)),
        )


async def of_all_hosts(own: dict[str, float]) -> dict[str, float]:
    """Adds up the hosts' counts, and averages their rates."""
    values = collections.defaultdict(list)
    for figures in await hosts.share(own):
        for name, value in figures.items():
            values[name].append(value)
    return {name: statistics.fmean(each) if "_rate" in name else sum(each) for name, each in values.items()}


def _for_this_host(settings: EndpointConfig, folder: Path) -> EndpointConfig:
    """SQLite's locks cannot be trusted between machines, so each has its own books and a part of each cap."""
    count, cost, tokens = jax.process_count(), settings.max_cost, settings.max_total_tokens
    if count == 1:
        return settings
    own = Path(settings.cache or folder) / ("" if hosts.is_first() else f"host-{jax.process_index()}")
    caps = {"max_cost": cost and cost / count, "max_total_tokens": tokens and tokens // count}
    return settings.model_copy(update={"cache": str(own), **caps})
