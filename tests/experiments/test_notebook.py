import html.parser
import json
import subprocess
from pathlib import Path

import pytest

from experiments import notebook

NOTEBOOKS = sorted((Path(__file__).parents[2] / "colab").glob("*.ipynb"))


def test_the_notebooks_install_alike_and_hold_no_outputs():
    cells = [json.loads(path.read_text("utf-8"))["cells"] for path in NOTEBOOKS]
    assert len(cells) == 3
    assert len({"".join(each[3]["source"]) for each in cells}) == 1
    assert not any(cell.get("outputs") for each in cells for cell in each)


def test_a_failed_command_shows_its_message_and_stops_the_notebook(capsys):
    with pytest.raises(RuntimeError, match=r"json\.tool ended with status"):
        notebook.run("json.tool 'no such; file'")
    assert "no such; file" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("device", "dtype"),
    [("cpu 0", "float32"), ("gpu 7.5", "float32"), ("gpu 8.9", "bfloat16"), ("tpu 0", "bfloat16")],
)
def test_only_hardware_with_bfloat16_gets_it(monkeypatch, device, dtype):
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: subprocess.CompletedProcess([], 0, device))
    assert notebook.fastest_dtype() == dtype


def test_a_report_cannot_leave_its_frame(tmp_path):
    page, tags = '"></iframe><script>alert("&amp;")</script>', []
    (tmp_path / "report.html").write_text(page)
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)["srcdoc"]))
    parser.feed(notebook.Report(tmp_path)._repr_html_())
    assert tags == [("iframe", page)]
