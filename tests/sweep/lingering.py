"""Stands in for a trial: starts a server in a session of its own, as MCP's client does, and waits."""

import os
import signal
import subprocess
import sys
import time

signal.signal(signal.SIGTERM, lambda *_: sys.exit("saved"))
server = subprocess.Popen(["sleep", "900"], start_new_session=sys.argv[1] == "apart")
print("started", os.getpid(), server.pid, flush=True)
time.sleep(900)
