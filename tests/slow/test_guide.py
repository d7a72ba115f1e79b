import json
import os
import re
import subprocess
import sys
from pathlib import Path

GUIDE = (Path(__file__).parents[2] / "docs" / "own-tools.md").read_text("utf-8")


def test_the_guide_to_your_own_tools_runs_as_written_and_the_agent_learns(tmp_path):
    for source, name in re.findall(r"```python\n(# (\w+\.py)\n.*?)```", GUIDE, re.DOTALL):
        (tmp_path / name).write_text(source)
    (commands,) = re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1", "PATH": path}
    done = subprocess.run(
        ["sh", "-ec", commands], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr

    before, *steps, after = map(json.loads, (tmp_path / "rl" / "metrics.jsonl").read_text().splitlines())
    assert after["eval/reward"] > before["eval/reward"] + 0.25
    assert after["eval/tool_calls"] > 0.9
    assert any(step.get("cache_hit_rate/track") for step in steps)  # The last step may see no new call.
