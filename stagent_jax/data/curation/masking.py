"""Hides phone numbers and e-mail addresses, but not prices, dates, flight numbers or coordinates."""

import re
from typing import Any

_GAP = r"[ .\-–－]?"
_SHAPES = (
    rf"(?:[+＋]|00(?=[1-9]\d{{0,2}}[ -]))\d(?:{_GAP}\(?\d\)?){{7,14}}",  # With a country code.
    rf"(?:86{_GAP})?[1１][3-9３-９]\d{_GAP}\d{{4}}{_GAP}\d{{4}}",  # A Chinese mobile.
    rf"[48]00{_GAP}\d{{3,4}}{_GAP}\d{{3,4}}",  # A Chinese service line.
    rf"(?:1{_GAP})?(?:\(\d{{3}}\)|[2-9]\d\d){_GAP}\d{{3}}{_GAP}\d{{4}}",  # North American.
    rf"[(（]?[0０](?!0)\d{{1,4}}[)）]?(?:{_GAP}\d{{2,4}}){{2,4}}",  # With a leading 0, as is usual.
)
_PHONE = re.compile(rf"(?<![\dA-Za-z])(?<!\d[.:/-])(?:{'|'.join(_SHAPES)})(?![.:/-]?\d)")
_AFTER_CUE = re.compile(
    r"(?i)((?:\b(?:phone|tel|mobile|cell|dial|call|text)\b|电话|手机|拨打)[^\d\n]{0,12}?)"
    r"(?!\d{4}-\d\d?-)\d(?:[ -]?\d){6,14}(?![.:]?\d)"
)
_SEVEN_DIGITS = re.compile(r"\d(?:\D{0,2}\d){6}")
_DATE_OR_POINT = re.compile(r"\d\d[.-]\d\d[.-](?:19|20)\d\d\b|\+?\d{1,3}\.\d+$|.*\b\d\d\.\d\d-\d\d\.\d\d$")
_LETTER = "0-9A-Za-zÀ-ɏ"
_EMAIL = re.compile(rf"[{_LETTER}._%+'-]{{1,64}}[@＠](?:[{_LETTER}-]{{1,63}}\.){{1,8}}[A-Za-z]{{2,24}}")
_FEWEST_DIGITS = 9


def mask(value: Any) -> Any:
    """A JSON value with `[phone]` and `[email]` in all its texts."""
    if isinstance(value, dict):
        return {name: mask(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(mask, value))
    if not isinstance(value, str):
        return value
    if "@" in value or "＠" in value:
        value = _EMAIL.sub("[email]", value)
    if _SEVEN_DIGITS.search(value):
        value = _AFTER_CUE.sub(r"\1[phone]", _PHONE.sub(_phone, value))
    return value


def _phone(match: re.Match[str]) -> str:
    text = match[0]
    return text if sum(map(str.isdigit, text)) < _FEWEST_DIGITS or _DATE_OR_POINT.match(text) else "[phone]"
