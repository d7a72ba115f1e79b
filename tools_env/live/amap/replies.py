"""Amap's JSON, in which numbers are strings and a missing value is `[]`."""

import contextlib
import datetime
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from tools_env.live.amap.gcj02 import from_amap
from tools_env.live.backend import Reply, clipped
from tools_env.world.geo import Point


def _number(value: Any) -> float | None:
    """A rating or a cost. Amap also writes 0, or words, where it has none."""
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if 0 < float(value) < 1e7:
            return float(value)
    return None


type Name = Annotated[str, AfterValidator(clipped)]
type OptionalNumber = Annotated[float | None, BeforeValidator(_number)]
type Amount = Annotated[float, Field(ge=0, le=1e8)]  # Metres or seconds.
type Celsius = Annotated[float, Field(ge=-100, le=100)]
type Position = Annotated[Point, PlainValidator(lambda location: Point.rounded(*from_amap(str(location))))]
type Line = Annotated[list[Point], PlainValidator(lambda line: list(map(from_amap, str(line).split(";"))))]


class _Part(Reply):
    @model_validator(mode="before")
    @classmethod
    def _drop_what_is_missing(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if value not in ([], {}, "", None)}


class Business(_Part):
    rating: OptionalNumber = None
    cost: OptionalNumber = None
    opentime_today: str = ""
    alias: str = ""


class Poi(_Part):
    name: Name = "unnamed"
    type: str = "place"
    location: Position | None = None
    business: Business = Field(default_factory=Business)


class Pois(_Part):
    pois: tuple[Poi, ...] = ()


class Geocode(_Part):
    formatted_address: Name = ""
    location: Position
    level: str = ""
    adcode: str = ""


class Geocodes(_Part):
    geocodes: tuple[Geocode, ...] = ()


class District(_Part):
    adcode: str = ""
    citycode: str = ""


class _Address(_Part):
    district: District = Field(default_factory=District, alias="addressComponent")


class Regeocode(_Part):
    regeocode: _Address = Field(default_factory=_Address)


class _Stop(_Part):
    name: Name


class Ride(_Part):
    name: Name
    departure_stop: _Stop
    arrival_stop: _Stop


class _Bus(_Part):
    buslines: tuple[Ride, ...] = ()


class _Stretch(_Part):
    distance: Amount | None = None


class Segment(_Part):
    walking: _Stretch | None = None
    bus: _Bus | None = None
    railway: Ride | None = None
    taxi: _Stretch | None = None

    @model_validator(mode="before")
    @classmethod
    def _drop_a_blank_railway(cls, fields: Any) -> Any:
        """A segment without a train may still have a `railway`, of empty lists."""
        train = fields.get("railway") if isinstance(fields, dict) else None
        return fields | {"railway": None} if isinstance(train, dict) and not train.get("name") else fields


class _Step(_Part):
    polyline: Line = Field(default_factory=list)


class _Cost(_Part):
    duration: Amount | None = None


class Path(_Part):
    distance: Amount
    duration: Amount | None = None
    cost: _Cost = Field(default_factory=_Cost)
    steps: tuple[_Step, ...] = ()
    segments: tuple[Segment, ...] = ()

    @model_validator(mode="after")
    def _timed(self) -> Self:
        if self.cost.duration is None and self.duration is None:
            raise ValueError("no duration")
        return self

    @property
    def seconds(self) -> float:
        return self.cost.duration or self.duration or 0


class _Route(_Part):
    paths: tuple[Path, ...] = ()
    transits: tuple[Path, ...] = ()


class Directions(_Part):
    route: _Route = Field(default_factory=_Route)


class _Live(_Part):
    reporttime: datetime.datetime
    weather: Name = "sky unknown"
    temperature: Celsius
    windpower: str = ""


class _Cast(_Part):
    date: datetime.date
    dayweather: Name = "sky unknown"
    daytemp: Celsius | None = None
    nighttemp: Celsius | None = None


class _Forecast(_Part):
    casts: tuple[_Cast, ...] = ()


class Weather(_Part):
    lives: tuple[_Live, ...] = ()
    forecasts: tuple[_Forecast, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _drop_blank_reports(cls, fields: Any) -> Any:
        """A district without a station has `[[]]`."""
        return {name: v for name, v in fields.items() if v != [[]]} if isinstance(fields, dict) else fields
