"""`serve`, `chat` and `export` as processes, on the demo's seed."""

import os
import pty
import select
import signal
import subprocess
import sys

import openai
import pytest

from experiments.bench.serving import started
from experiments.bench.synthetic import SEED
from experiments.load import load
from stagent_jax.serving import listen
from tests.serving.support import KEY, client_of
from tests.serving.test_demo_agent import ANSWER, ROW

ENV = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}


def run(command, *flags, text=""):
    line = [sys.executable, "-m", f"experiments.{command}", *flags]
    return subprocess.run(line, input=text, capture_output=True, text=True, env=ENV, timeout=600)


@pytest.mark.parametrize(("number", "mesh"), [(signal.SIGTERM, ""), (signal.SIGINT, "tensor=2")])
def test_the_server_answers_on_loopback_and_exits_cleanly(number, mesh):
    flags = f"--model={SEED}", f"--api_key={KEY}", f"--mesh={mesh}"
    with started(*flags, env=ENV, stderr=subprocess.PIPE) as (server, url), client_of(url) as client:
        tools = [{"type": "function", "function": {"name": name}} for name in ROW["tools"]]
        messages = [{"role": "user", "content": ROW["query"]}]
        answer = client.chat.completions.create(
            model=SEED, messages=messages, tools=tools, top_p=0.1, logprobs=True
        )
        assert answer.choices[0].message.tool_calls[0].function.name == "map_search_places"
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="none").models.list()
        server.send_signal(number)
        assert url.startswith("http://127.0.0.1:") and (server.wait(60), server.stderr.read()) == (0, "")


def test_a_port_in_use_is_refused_before_the_model_is_looked_at():
    with listen("127.0.0.1", 0) as taken:
        ended = run("serve", "--model=absent", f"--port={taken.getsockname()[1]}")
    assert (
        ended.returncode == 1
        and ended.stderr.startswith("error: Cannot listen")
        and ended.stderr.count("\n") == 1
    )


def test_chat_reads_messages_until_the_input_ends():
    ended = run("chat", f"--model={SEED}", text=f"{ROW['query']}\n\n/new\n{ROW['query']}\n")
    assert ended.returncode == 0 and ended.stdout.count(f"agent     {ANSWER}") == 2


def test_in_a_terminal_ctrl_c_stops_a_reply_and_ctrl_d_leaves():
    def until(text):
        seen = ""
        while text not in seen:
            assert select.select([screen], [], [], 300)[0], seen
            seen += os.read(screen, 4096).decode(errors="replace")

    screen, terminal = pty.openpty()
    line = ["setsid", "--ctty", sys.executable, "-m", "experiments.chat", f"--model={SEED}"]
    with subprocess.Popen(line, stdin=terminal, stdout=terminal, stderr=terminal, env=ENV) as chat:
        try:
            until("you  ")
            os.write(screen, f"{ROW['query']}\n".encode())
            until("call  ")
            os.write(screen, b"\x03")
            until("is forgotten.\r\n\r\nyou  ")
            os.write(screen, f"{ROW['query']}\n".encode())
            until(f"{ANSWER}\r\n\r\nyou  ")
            os.write(screen, b"\x04")
            until("\n")
            assert chat.wait(60) == 0
        finally:
            chat.kill()
            os.close(screen)
            os.close(terminal)


def test_export_spares_weights_that_have_no_config(tmp_path):
    (tmp_path / "model.safetensors").write_text("mine")
    assert (
        "a part of one: model.safetensors" in run("export", f"--model={SEED}", f"--folder={tmp_path}").stderr
    )
    assert (tmp_path / "model.safetensors").read_text() == "mine"


def test_export_writes_a_folder_that_loads_and_overwrites_none(tmp_path):
    flags = f"--model={SEED}", f"--folder={tmp_path}"
    assert "--tool_list=names" in run("export", *flags).stdout
    ours, exported = load(SEED), load(tmp_path)
    assert (exported.params["embedding"] == ours.params["embedding"]).all()
    assert "holds a model or a run already" in run("export", *flags).stderr
