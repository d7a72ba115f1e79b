import io

import pytest

from experiments.chat.conversation import HELP, Screen
from stagent_jax import InputError


@pytest.fixture
def pipe(monkeypatch):
    def feed(data, errors="strict"):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data), "utf-8", errors))

    return feed


def test_blank_lines_and_unknown_commands_never_reach_the_model(pipe, capsys):
    pipe("\ufeff\r\n/help\r\n 北京?\r\n/etc is a folder\n/new\n".encode())
    assert [Screen().ask() for _ in range(4)] == ["北京?", "/etc is a folder", "/new", "/quit"]
    assert f"There is no command /help. {HELP}" in capsys.readouterr().out


@pytest.mark.parametrize("errors", ["strict", "surrogateescape"])
@pytest.mark.parametrize("encoding", ["utf-16", "gb18030"])
def test_input_in_another_encoding_is_refused(pipe, encoding, errors):
    pipe("北京\n".encode(encoding), errors)
    with pytest.raises(InputError, match="not utf-8"):
        Screen().ask()


def test_text_keeps_its_indents_and_cannot_steer_the_terminal(capsys):
    Screen().block("tool", "a\x1b[2J\r\n\tb")
    assert capsys.readouterr().out == "tool      a\\x1b[2J\\r\n              b\n"
