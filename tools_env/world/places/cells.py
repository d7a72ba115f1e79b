"""Reads a places file's cells as people write them. A wrong one raises `ValueError` with the remedy."""

import re
import reprlib
import unicodedata
from typing import Any

from tools_env.text import clean

_BLANKS = frozenset({"", "-", "--", "n/a", "#n/a", "na", "nan", "none", "null", "\\n"})
_NUMBER = re.compile(r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d{1,2})?")
_MONEY = re.compile(r"([^\d\s.,+-]{1,3})?\s*(\d[\d.,' ]*?)\s*([^\d\s.,+-]{1,3})?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,' ])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_CURRENCIES = {"€": "EUR", "£": "GBP", "元": "CNY", "RMB": "CNY"}  # $ and ¥ each stand for several.
_MAX_MONEY = 1e12


def is_blank(value: Any) -> bool:
    return value is None or value == [] or str(value).strip().lower() in _BLANKS


def words(value: Any, column: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f"`{column}` is {reprlib.repr(value)}. Write it as text.")
    return clean(str(value))


def several(value: Any, column: str, separators: str) -> list[str]:
    """A JSON list, or a text with any of `separators` between its entries."""
    entries = value if isinstance(value, list) else re.split(f"[{separators}]", words(value, column))
    return [text for entry in entries if (text := words(entry, column))]


def number(value: Any, column: str, low: float, high: float) -> float:
    """One that is too small to have thousands, so that a comma can only be a decimal one."""
    text = _plain(value, column)
    if not _NUMBER.fullmatch(text) or not low <= (result := float(text.replace(",", "."))) <= high:
        raise ValueError(f"`{column}` is {reprlib.repr(value)}. Write a number from {low:g} to {high:g}.")
    return result


def degrees(value: Any, column: str, limit: int, sides: str) -> float:
    """Reads 60.17, 60.17° and 60.17 N. `sides` names the positive side and then the negative one."""
    if parts := re.fullmatch(rf"([\d.,]+) ?°? ?([{sides}])", _plain(value, column).upper()):
        return number(parts[1], column, -limit, limit) * (1 if parts[2] == sides[0] else -1)
    return number(value.removesuffix("°") if isinstance(value, str) else value, column, -limit, limit)


def money(value: Any, column: str) -> tuple[float, str]:
    """The amount, and any currency that is written beside it."""
    if not isinstance(value, str):
        return number(value, column, 0, _MAX_MONEY), ""
    parts = _MONEY.fullmatch(_plain(value, column))
    if not parts or (parts[1] and parts[3]) or not _is_currency(parts[1] or parts[3] or "EUR"):
        raise ValueError(f"`{column}` is {reprlib.repr(value)}. Write one amount, such as 25 or 25.50 EUR.")
    amount = parts[2]
    if grouped := _GROUPED.fullmatch(amount):
        if re.fullmatch(r"\d+[.,]\d{3}", amount):
            whole, decimal = re.sub("[.,]", "", amount), f"{float(amount.replace(',', '.')):.2f}"
            raise ValueError(f"`{column}` is {value!r}, which reads two ways. Write {whole} or {decimal}.")
        amount = amount.replace(grouped[1], "")
    return number(amount, column, 0, _MAX_MONEY), currency(parts[1] or parts[3] or "")


def currency(value: Any) -> str:
    if (text := _plain(value, "currency")) and not _is_currency(text):
        raise ValueError(f"`currency` is {reprlib.repr(text)}. Write a code of three letters, such as EUR.")
    return _CURRENCIES.get(text.upper(), text.upper())


def _is_currency(text: str) -> bool:
    is_sign = len(text) == 1 and unicodedata.category(text) == "Sc"
    return is_sign or text in _CURRENCIES or bool(re.fullmatch("[A-Za-z]{3}", text))


def _plain(value: Any, column: str) -> str:
    return unicodedata.normalize("NFKC", words(value, column)).replace("−", "-").replace("’", "'")
