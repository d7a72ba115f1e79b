"""Helpers for the notebooks in colab/.

Each command runs in a process of its own. So the notebook never holds the accelerator, and needs no restart
when installing has replaced JAX.
"""

import html
import json
import shlex
import subprocess
import sys
from pathlib import Path

_ASK_JAX = "import jax; d = jax.devices()[0]; print(d.platform, getattr(d, 'compute_capability', 0))"


def run(command: str) -> None:
    """Runs `python -m COMMAND` and shows its output as it comes. A failure stops the notebook."""
    arguments = [sys.executable, "-u", "-m", *shlex.split(command)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        assert process.stdout
        try:
            for line in process.stdout:
                print(line, end="", flush=True)
        except KeyboardInterrupt:
            process.terminate()  # A training command saves its last step.
            print(process.communicate()[0], end="")
            raise
    if process.returncode:
        raise RuntimeError(f"{arguments[3]} ended with status {process.returncode}. Its message is above.")


def fastest_dtype() -> str:
    """The fastest `model.dtype` here: bfloat16 if the hardware has it, which a T4 and a CPU do not."""
    asked = subprocess.run([sys.executable, "-c", _ASK_JAX], stdout=subprocess.PIPE, text=True, check=True)
    platform, capability = asked.stdout.split()[-2:]
    return "bfloat16" if platform == "tpu" or (platform == "gpu" and float(capability) >= 8) else "float32"


def curve(workdir: str, metric: str) -> tuple[list[int], list[float]]:
    """The steps at which a run logged `metric`, and its values there."""
    rows = map(json.loads, (Path(workdir) / "metrics.jsonl").read_text("utf-8").splitlines())
    points = [(row["step"], row[metric]) for row in rows if row.get(metric) is not None]
    return [step for step, _ in points], [value for _, value in points]


class Report:
    """A workdir's report.html, as a cell's output. Its frame gives it no access to the notebook."""

    def __init__(self, workdir: str) -> None:
        self._page = (Path(workdir) / "report.html").read_text("utf-8")

    def _repr_html_(self) -> str:
        size = "width: 100%; height: 800px; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{size}" srcdoc="{html.escape(self._page)}"></iframe>'
