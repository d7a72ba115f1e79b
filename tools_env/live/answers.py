"""Sends each call to the recording or to its service."""

import asyncio
import datetime

from tools_env.errors import DataError, RefusalError
from tools_env.live.amap import Amap
from tools_env.live.backend import Backend, clipped
from tools_env.live.errors import ServiceError
from tools_env.live.open_meteo import OpenMeteo
from tools_env.live.recording import Call, Entry, Recording
from tools_env.live.searxng import Searxng
from tools_env.live.settings import Settings
from tools_env.tools.request import Request, local_time
from tools_env.world import World

# Where two services that are on have a tool, the later one answers it.
_BACKENDS: dict[str, type[Backend]] = {"amap": Amap, "open_meteo": OpenMeteo, "searxng": Searxng}
_PRESENT = datetime.timedelta(minutes=2)  # A call's time is rounded down to the minute.


class Answers:
    def __init__(self, settings: Settings, world: World) -> None:
        self._settings, self._world = settings, world
        names = settings.services
        self.backends = {} if settings.replay else {name: _BACKENDS[name](settings, world) for name in names}
        path = settings.replay or settings.record
        self._recording = Recording(path, writes=not settings.replay) if path else None
        if self._recording and not names:
            names = [name for name in _BACKENDS if name in self._recording.services]
            if not names:
                raise DataError(f"{path} holds no calls. Make it with `record` first.")
        self.services = {request.tool: name for name in names for request in _BACKENDS[name].tools}
        self.credits = [_BACKENDS[name].credit for name in names if _BACKENDS[name].credit]

    async def answer(self, request: Request, now: datetime.datetime) -> str:
        service = self.services[request.tool]
        zone = _BACKENDS[service].timezone or self._world.timezone(self._world.center)
        written = Call.of(service, _naive(request, None), now.replace(tzinfo=None), clock=False)
        request, now = _naive(request, zone), local_time(now, zone)
        call = Call.of(service, request, now, abs(self._world.clock() - now) < _PRESENT, str(zone))
        if not self._recording:
            entry = await self._ask(call, request)
        elif self._settings.replay:
            entry = self._recording.without_zone(written) or self._recording.replay(call)
        else:
            entry = self._recording.find(call) or self._recording.add(await self._ask(call, request))
        if entry.refused:
            raise RefusalError(entry.text)
        return entry.text

    async def _ask(self, call: Call, request: Request) -> Entry:
        backend, now = self.backends[call.service], call.time
        if call.clock and backend.timezone:  # The clock is the offline map's, which may lie anywhere.
            zone = self._world.timezone(self._world.center)
            now = now.replace(tzinfo=zone).astimezone(backend.timezone).replace(tzinfo=None)
            request = request.model_copy(update={name: now for name, value in request if value == call.time})
        try:
            async with asyncio.timeout(self._settings.deadline):
                text, refused = await backend.answer(request, now), False
        except TimeoutError:
            raise ServiceError(
                f"{backend.http.name} gave no result within {self._settings.deadline:g} s"
            ) from None
        except ServiceError:
            raise
        except RefusalError as refusal:
            text, refused = clipped(str(refusal), 200), True
        return Entry(**dict(call), text=text, refused=refused)


def _naive(request: Request, zone: datetime.tzinfo | None) -> Request:
    """With its times as the clocks of `zone` show them, or else as they were written."""
    times = {
        name: local_time(time, zone or time.tzinfo)
        for name, time in request
        if isinstance(time, datetime.datetime) and time.tzinfo
    }
    return request.model_copy(update=times)
