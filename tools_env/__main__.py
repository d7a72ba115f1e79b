"""Serves the map and weather tools over MCP, on stdio or HTTP."""

import argparse
import datetime
import sys

from tools_env import DataError, create_server
from tools_env.tools.request import local_time


def _time(text: str) -> datetime.datetime:
    try:
        return local_time(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 65536):
        raise argparse.ArgumentTypeError("must be a number from 0 to 65535")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools_env", description=__doc__)
    parser.add_argument("--osm", metavar="FILE", help="an OpenStreetMap extract (default: central Helsinki)")
    parser.add_argument("--now", type=_time, help="the time of calls that carry none (default: the clock)")
    parser.add_argument("--seed", type=int, default=0, help="decides the simulated weather (default: 0)")
    parser.add_argument("--transport", choices=["stdio", "http"], default="stdio", help="(default: stdio)")
    parser.add_argument("--host", default="127.0.0.1", help="for HTTP (default: %(default)s)")
    parser.add_argument("--port", type=_port, default=8000, help="for HTTP (default: %(default)s)")
    flags = parser.parse_args()

    try:
        server = create_server(flags.osm, now=flags.now, seed=flags.seed)
    except DataError as error:
        sys.exit(str(error))
    if flags.transport == "stdio":
        server.run("stdio", show_banner=False, log_level="WARNING")
    else:
        quiet = {"access_log": False}
        server.run("http", show_banner=False, host=flags.host, port=flags.port, uvicorn_config=quiet)


if __name__ == "__main__":
    main()
