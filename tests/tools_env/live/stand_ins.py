"""Loopback servers that behave as the services' documentation says."""

import collections
import contextlib
import datetime
import http.server
import itertools
import json
import math
import threading
import time
import urllib.parse
from typing import NamedTuple

from tests.tools_env.support import NOW, serve

KEY = "5ec2e7000000000000000000000000ab"
TODAY = datetime.date(2026, 6, 3)

# One point in Beijing in both systems, from the published test data of eviltransform.
HOME = "39.9120,116.3778"
HOME_GCJ = (116.384047 - 0.000017, 39.913345 + 0.000046)
METRES_PER_DEGREE = 111_195


def settings(*services, per_second=1000, **others):
    return {service.name: {"url": service.url, "per_second": per_second} for service in services} | others


def live(*services, now=NOW, **others):
    """A client of a server on which these stand-ins, and no other services, are on."""
    return serve(now=now, live=settings(*services, **others))


class Raw(NamedTuple):
    body: bytes = b""
    status: int = 200
    headers: tuple = ()


HANG_UP, SILENCE = object(), object()


class Seen(NamedTuple):
    path: str
    query: dict
    time: float


class StandIn:
    """Gives the replies in `script` in turn, and then those of `reply`. None in a script is no override."""

    def __init__(self):
        self.script, self.seen, self.closing = collections.deque(), [], threading.Event()
        self.today = TODAY

    def asked(self, ending):
        return [seen.query for seen in self.seen if seen.path.endswith(ending)]

    @contextlib.contextmanager
    def running(self):
        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
            server.stand_in, self.url = self, f"http://127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
            try:
                yield self
            finally:
                self.closing.set()
                server.shutdown()


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        service, url = self.server.stand_in, urllib.parse.urlsplit(self.path)
        query = dict(urllib.parse.parse_qsl(url.query))
        service.seen.append(Seen(url.path, query, time.monotonic()))
        reply = service.script.popleft() if service.script else None
        if reply is SILENCE:
            service.closing.wait()
        if reply is SILENCE or reply is HANG_UP:
            self.close_connection = True
            return
        reply = service.reply(url.path, query) if reply is None else reply
        body, status, headers = reply if isinstance(reply, Raw) else as_json(reply)
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            for header in [*headers, ("Content-Length", len(body))]:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def as_json(value, status=200):
    return Raw(json.dumps(value).encode(), status)


class OpenMeteo(StandIn):
    name = "open_meteo"
    temperature = 14.4

    def reply(self, path, query):
        if path != "/v1/forecast" or "timezone" not in query or int(query.get("forecast_days", 7)) > 16:
            return as_json({"error": True, "reason": "Invalid request"}, 400)
        if "current" in query:
            wind = 4.2 if query.get("wind_speed_unit") == "ms" else 15.1
            known = {"weather_code": 61, "temperature_2m": self.temperature, "wind_speed_10m": wind}
            fields = {name: known[name] for name in query["current"].split(",")}
            return {"current": {"time": f"{self.today}T09:30", "interval": 900, **fields}}
        days = range(-int(query.get("past_days", 0)), int(query.get("forecast_days", 7)))
        known = {
            "weather_code": [(0, 3, 95, 75)[day % 4] for day in days],
            "temperature_2m_min": [day - 0.4 for day in days],
            "temperature_2m_max": [day + self.temperature for day in days],
        }
        dates = [str(self.today + datetime.timedelta(day)) for day in days]
        return {"daily": {"time": dates, **{name: known[name] for name in query["daily"].split(",")}}}


class Searxng(StandIn):
    name = "searxng"
    formats = ("html", "json")

    def reply(self, path, query):
        if path != "/search":
            return Raw(b"<html>Not found</html>", 404)
        if query.get("format") not in self.formats:
            return Raw(b"<html>Forbidden</html>", 403)
        results = [
            {"url": f"https://example.org/{n}", "title": f"Page {n}", "content": f"On {query['q']}."}
            for n in range(20)
        ]
        return {"query": query["q"], "results": results, "answers": [], "unresponsive_engines": []}


def spot(east, north):
    """Amap's location of the point so many metres from HOME."""
    lon, lat = HOME_GCJ
    lon += east / METRES_PER_DEGREE / math.cos(math.radians(lat))
    return f"{lon:.6f},{lat + north / METRES_PER_DEGREE:.6f}"


def offsets(location):
    lon, lat = map(float, location.split(","))
    scale = math.cos(math.radians(HOME_GCJ[1]))
    return (lon - HOME_GCJ[0]) * METRES_PER_DEGREE * scale, (lat - HOME_GCJ[1]) * METRES_PER_DEGREE


def poi(name, east, north, kind="餐饮服务;咖啡厅;咖啡厅", adcode="110102", **business):
    business = {"rating": [], "cost": [], "opentime_today": [], "tel": []} | business
    return {"name": name, "type": kind, "location": spot(east, north), "adcode": adcode, "business": business}


def geocode(address, east, north, level="兴趣点", adcode="110102"):
    place = {"formatted_address": address, "location": spot(east, north)}
    return place | {"level": level, "adcode": adcode, "city": [], "street": []}


def failure(code, info="FAILED"):
    return {"status": "0", "info": info, "infocode": str(code)}


class Amap(StandIn):
    """A city whose roads run east, and then north. Beyond 50 km east is another."""

    name = "amap"
    SPEEDS = (("driving", 10), ("walking", 1), ("bicycling", 4), ("integrated", 5))  # m/s

    def __init__(self):
        super().__init__()
        self.pois = []
        self.geocodes = {
            "北京": [geocode("北京市", 0, 0, "市", "110000")],
            "西单": [geocode("北京市西城区西单", 0, 0)],
            "东单": [geocode("北京市东城区东单", 3000, 0)],
            "北海": [geocode("北京市西城区北海", 3000, 1200)],
            "天津": [geocode("天津市", 100_000, 0, "市", "120000")],
        }

    def reply(self, path, query):
        if query.get("key") != KEY:
            return failure(10001, "INVALID_USER_KEY")
        try:
            fields = getattr(self, f"_{path.split('/')[2]}")(path.split("/")[-1], query)
        except KeyError:
            return failure(20001, "MISSING_REQUIRED_PARAMS")
        return {"status": "1", "info": "OK", "infocode": "10000"} | fields

    def _geocode(self, action, query):
        if action == "geo":
            found = self.geocodes.get(query["address"])
            return {"geocodes": found} if found else failure(30001, "ENGINE_RESPONSE_DATA_ERROR")
        east, _ = offsets(query["location"])
        codes = ("110102", "010") if east < 50_000 else ("120101", "022") if east < 900_000 else ([], [])
        return {"regeocode": {"addressComponent": {"adcode": codes[0], "citycode": codes[1], "city": []}}}

    def _place(self, action, query):
        size, page = int(query.get("page_size", 10)), int(query.get("page_num", 1))
        if size > 25 or size * page > 200 or int(query.get("radius", 0)) > 50_000:
            return failure(20000, "INVALID_PARAMS")
        found = [one for one in self.pois if query["keywords"] in one["name"].lower() + one["type"]]
        if query.get("city_limit") == "true":
            found = [one for one in found if one["adcode"].startswith(query["region"].rstrip("0"))]
        if action == "around":  # With keywords alone, Amap does not sort by distance.
            center, radius = offsets(query["location"]), int(query.get("radius", 5000))
            found = [one for one in found if math.dist(offsets(one["location"]), center) <= radius]
        hidden = {} if "business" in query.get("show_fields", "") else {"business": []}
        found = [one | hidden for one in found[size * (page - 1) : size * page]]
        return {"count": str(len(found)), "pois": found}

    def _direction(self, mode, query):
        waypoints = query["waypoints"].split(";") if mode == "driving" and "waypoints" in query else []
        if len(waypoints) > 16:
            return failure(20000, "INVALID_PARAMS")
        stops = [offsets(stop) for stop in [query["origin"], *waypoints, query["destination"]]]
        turns = [(a, (b[0], a[1]), b) for a, b in itertools.pairwise(stops)]
        metres = round(sum(math.dist(a, turn) + math.dist(turn, b) for a, turn, b in turns))
        if mode == "walking" and metres > 50_000:
            return failure(20803, "OVER_DIRECTION_RANGE")
        path, shown = {"distance": str(metres)}, query.get("show_fields", "")
        seconds = {"duration": str(metres // dict(self.SPEEDS)[mode])}
        path |= seconds if mode == "bicycling" else {"cost": seconds} if "cost" in shown else {}
        lines = [";".join(spot(*point) for point in turn) if "polyline" in shown else [] for turn in turns]
        if mode != "integrated":
            return {"route": {"paths": [path | {"steps": [{"polyline": line} for line in lines]}]}}
        ends = {
            "departure_stop": {"name": f"{query['city1']}站"},
            "arrival_stop": {"name": query["city2"] + "站"},
        }
        buses = [{"name": "地铁1号线(古城--环球度假区)", **ends}, {"name": "1路(老山--四惠)", **ends}]
        none = {"entrance": [], "taxi": [], "railway": {"spaces": [], "alters": []}}
        segments = [
            none | {"walking": {"distance": "300"}, "bus": {"buslines": buses}},
            none | {"walking": {"distance": "120"}, "bus": {"buslines": []}},
        ]
        return {"route": {"transits": [path | {"segments": segments}] if metres > 500 else []}}

    def _weather(self, _, query):
        if query["city"] not in ("110000", "110102"):
            return {"lives": [[]]}
        if query.get("extensions") != "all":
            live = {"weather": "多云", "temperature": "26", "windpower": "≤3", "humidity": []}
            return {"lives": [live | {"reporttime": f"{self.today} 09:02:11"}]}
        days = zip(["晴", "雷阵雨", "扬沙", []], [30, 27, 15, 28], [19, 20, 16, 18], strict=True)
        casts = [
            {"date": str(self.today + datetime.timedelta(n)), "dayweather": sky}
            | {"daytemp": str(day), "nighttemp": str(night)}
            for n, (sky, day, night) in enumerate(days)
        ]
        return {"forecasts": [{"adcode": query["city"], "casts": casts}]}
