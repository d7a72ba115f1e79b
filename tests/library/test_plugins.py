import functools
import sys

import pytest

from stagent_jax import InputError
from stagent_jax.plugins import forget_edited_files, load_object, name_of


@pytest.fixture
def files(tmp_path, monkeypatch):
    """A tool's file, and a reward's that imports it."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "shop_tools.py").write_text("CALLS = []\nPRICE = 1\n")
    (tmp_path / "shop_reward.py").write_text("from shop_tools import CALLS, PRICE\n")
    yield tmp_path
    for name in ("shop_tools", "shop_reward"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("order", [("tools", "reward"), ("reward", "tools")])
def test_a_file_is_one_module_however_it_is_reached(files, order):
    first, second = (load_object(f"{files}/shop_{name}.py:CALLS", "field") for name in order)
    assert first is second
    assert load_object(f"{files}/../{files.name}/shop_tools.py:CALLS", "field") is first
    assert load_object("shop_tools:CALLS", "field") is first


def test_files_of_one_name_stay_apart_and_shadow_no_package(files):
    for folder in ("a", "b"):
        (files / folder).mkdir()
        (files / folder / "json.py").write_text(f"WHO = {folder!r}")
    assert [load_object(f"{files}/{folder}/json.py:WHO", "field") for folder in "aba"] == list("aba")
    assert sys.modules["json"].dumps(1) == "1"


def test_an_edit_is_seen_by_the_next_run_in_the_same_process(files):
    for name in ("tools", "reward"):
        assert load_object(f"{files}/shop_{name}.py:PRICE", "field") == 1
    (files / "shop_tools.py").write_text("CALLS = []\nPRICE = 22\n")
    forget_edited_files()
    assert load_object(f"{files}/shop_reward.py:PRICE", "field") == 22


def test_a_file_that_fails_shows_its_line_and_loads_once_mended(files):
    (files / "shop_tools.py").write_text("CALLS = []\nPRICE = 1 / 0\n")
    with pytest.raises(InputError, match=r'(?s)field .*ZeroDivisionError.*shop_tools.py", line 2'):
        load_object(f"{files}/shop_tools.py:PRICE", "field")
    (files / "shop_tools.py").write_text("PRICE = 3\n")
    assert load_object(f"{files}/shop_tools.py:PRICE", "field") == 3


def test_a_file_in_a_folder_on_the_path_is_one_module_under_both_its_names(files):
    sys.path.append(str(files.parent))
    calls = load_object(f"{files}/shop_tools.py:CALLS", "field")
    assert load_object(f"{files.name}.shop_tools:CALLS", "field") is calls


def test_a_class_has_the_same_name_wherever_its_file_is(files):
    (files / "my-config.py").write_text("class Mine: pass")
    assert name_of(load_object(f"{files}/my-config.py:Mine", "field")) == "my-config:Mine"


def test_a_partials_name_follows_its_arguments_and_does_not_show_them():
    one, same, other = (
        name_of(functools.partial(load_object, field=key)) for key in ("sk-1", "sk-1", "sk-2")
    )
    assert one == same != other and "sk-" not in one
