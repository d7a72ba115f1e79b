"""Serves the map and travel tools over MCP, on stdio or HTTP."""

import argparse
import sys

from tools_env import DataError, create_server, live

_FILES = {
    "osm": "an OpenStreetMap extract (default: central Helsinki)",
    "places": "places to add to the map's, with any ratings and prices",
    "gtfs": "a train timetable (default: simulated)",
    "air_routes": "which airlines join which airports (default: simulated)",
    "climate": "monthly normals for the simulated weather to follow",
    "corpus": "the texts that web_search searches (default: the world's facts)",
}


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 65536):
        raise argparse.ArgumentTypeError("must be a number from 0 to 65535")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools_env", description=__doc__)
    for name, description in _FILES.items():
        parser.add_argument(f"--{name.replace('_', '-')}", metavar="FILE", help=description)
    parser.add_argument("--countries", default=(), help="those that the simulated roads cover, as in FI,SE")
    parser.add_argument("--now", help="the time of calls that carry none (default: the clock)")
    parser.add_argument("--seed", type=int, default=0, help="decides all that is simulated (default: 0)")
    parser.add_argument("--cache-size", type=int, default=16_384, help="results that each tool keeps")
    parser.add_argument("--transport", choices=["stdio", "http"], default="stdio", help="(default: stdio)")
    parser.add_argument("--host", default="127.0.0.1", help="for HTTP (default: %(default)s)")
    parser.add_argument("--port", type=_port, default=8000, help="for HTTP (default: %(default)s)")
    live.add_flags(parser)
    flags = parser.parse_args()

    options = {name: getattr(flags, name) for name in (*_FILES, "countries", "now", "seed", "cache_size")}
    try:
        server = create_server(**options, live=live.settings_from(flags))
    except DataError as error:
        sys.exit(str(error))
    if flags.transport == "stdio":
        server.run("stdio", show_banner=False, log_level="WARNING")
    else:
        quiet = {"access_log": False}
        server.run("http", show_banner=False, host=flags.host, port=flags.port, uvicorn_config=quiet)


if __name__ == "__main__":
    main()
