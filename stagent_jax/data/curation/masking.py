"""Masks phone numbers and e-mail addresses, but not prices, dates, times, codes or decimals."""

import re
from collections.abc import Callable
from typing import Any

# The patterns see a copy of the text, as long as the original, with one form of each character.
_PLAIN = (
    {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # Full-width ASCII.
    | dict.fromkeys(map(ord, "\u00a0\u2009\u202f\u3000"), ord(" "))
    | dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2013\u2014\u2212"), ord("-"))
)
_ESCAPED_SPACE = re.compile(r"\\[nrt]")  # In JSON that is held as text.

_HAN = "\u3040-\u9fff"  # With kana. No space parts such text from an address.
_LETTER = rf"[^\W{_HAN}]"
_EMAIL = re.compile(
    rf"(?:(?:{_LETTER}|[.%+'-]){{1,64}}|[{_HAN}]{{1,4}})(?:@|%40)"
    rf"(?:(?:{_LETTER}|-){{1,63}}(?:\.|。(?=com|cn|net))){{1,8}}(?!\d){_LETTER}{{2,24}}"
)

_CHINA = r"(?:\(?(?:\+|00)?86\)?[ -]?)?"
_SURE_SHAPES = (  # These count even where they touch letters or other digits.
    rf"{_CHINA}1[3-9]\d{{9}}",  # A Chinese mobile.
    r"(?:\+?1[ .-]?)?(?:\(\d{3}\) ?|(?!\d00-\d00-\d\d00)[2-9]\d\d[.-])\d{3}[.-]\d{4}",  # North American.
    r"(?<![A-Za-z-])0[1-9]\d{1,3}[/-]\d{7,8}(?:[/-]\d{3,8})?",  # An area code, a line, and maybe another.
)


def _likely_shapes(gap: str) -> tuple[str, ...]:
    return (
        rf"(?:\(?\+|00(?=[1-9]\d{{0,2}}[ -]))\d{{1,3}}\)? ?(?:{gap}\(?\d\)?){{6,12}}",  # A country code.
        rf"{_CHINA}1[3-9]\d(?:{gap}\d{{4}}{gap}\d{{4}}|\d?\d? \d{{3}} ?\d{{3,5}})",  # A Chinese mobile.
        rf"[48]00(?:{gap}\d){{7}}",  # A Chinese service line.
        rf"(?:1{gap})?(?:\(\d{{3}}\)|[2-9]\d\d){gap}\d{{3}}{gap}\d{{4}}",  # North American.
        rf"\(\d\d\) ?\d{{4,5}}{gap}\d{{4}}",  # With an area code in brackets.
        rf"\(?0(?!0)\d{{1,4}}\)?(?:{gap}\d{{2,4}}){{2,4}}",  # With a leading 0, as is usual.
    )


_GAPS = r"(?: ?- ?|  ?)?", r"\.?"  # No phone number mixes these, and a date with a time does.
_CURRENCY = (
    r"[美日韩欧港]?元(?!旦)|[块円원₫đ€]|(?:yuan|yen|won|dong|rupiah|euros|dollars|VND|IDR|KRW)(?![\w'’])"
)
_START, _END = r"(?<![\dA-Za-z$€£¥￥₩])(?<!\d[.:/-])", rf"(?![.:/-]?\d| ?(?:{_CURRENCY}))"
_CUE = r"(?i:\b(?:phone|tel|mobile|cell|dial|call|text|whatsapp|my number)(?![a-z]))|电话|手机|拨打|联系方式"

_SURE = re.compile(rf"(?<!\d)(?<!\d\.)(?:{'|'.join(_SURE_SHAPES)})(?!\d)")
_LIKELY = re.compile(rf"{_START}(?:{'|'.join(each for gap in _GAPS for each in _likely_shapes(gap))}){_END}")
_AFTER_CUE = re.compile(rf"(?:{_CUE})[^\d\n$€£¥￥₩]{{0,20}}?(?P<number>\d(?:[ -]?\d){{6,14}}){_END}")
_SEVEN_DIGITS = re.compile(r"\d(?:\D{0,3}\d){6}")
_PHONE_FIELD = re.compile(r"(?i)(?:phone|mobile|\btel)[ _]?(?:number|no)?$|电话|手机号")

_OTHER_NUMBER = re.compile(
    r"(?:\+\d{4} )?20\d\d-\d\d?-|\d\d[ .-]\d\d[ .-](?:19|20)\d\d\b"  # A date.
    r"|20[23]\d(?:0[1-9]|1[0-2])[0-3]\d$"  # One without gaps.
    r"|\+?\d{1,3}\.\d+$"  # A decimal.
    r"|[1-9]\d*00(?:[ .-]+\d+00)+$|[1-9]\d{0,4}0{5,}$"  # Round sums.
)
_CLOCK = re.compile(r"(?:[01]\d|2[0-3])[0-5]\d")
_FEWEST_DIGITS = 9


def mask(value: Any) -> Any:
    """A JSON value with `[phone]` and `[email]` in all its texts."""
    if isinstance(value, dict):
        return {name: _mask_field(name, item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(mask, value))
    if not isinstance(value, str):
        return value
    if "@" in value or "＠" in value or "%40" in value:
        value = _replace(_EMAIL, value, "[email]")
    if _SEVEN_DIGITS.search(value):
        value = _replace(_LIKELY, value, "[phone]", lambda text: _is_long(text) and _is_phone(text))
        value = _replace(_SURE, value, "[phone]")
        value = _replace(_AFTER_CUE, value, "[phone]", _is_phone)
    return value


def _mask_field(name: str, value: Any) -> Any:
    """Masks a field, wholly if its name says that it is a phone number, even one stored as a number."""
    named = _PHONE_FIELD.search(name) and isinstance(value, str | int | float)
    return "[phone]" if named and _SEVEN_DIGITS.search(str(value)) else mask(value)


def _replace(pattern: re.Pattern[str], text: str, tag: str, wanted: Callable[[str], bool] = bool) -> str:
    """Puts `tag` for each match that is `wanted`, or for its group `number` if it has one."""
    part, pieces, end = pattern.groupindex.get("number", 0), [], 0
    for match in pattern.finditer(_ESCAPED_SPACE.sub("\n\n", text.translate(_PLAIN))):
        if wanted(match[part]):
            pieces += [text[end : match.start(part)], tag]
            end = match.end(part)
    return "".join(pieces) + text[end:]


def _is_long(text: str) -> bool:
    return sum(map(str.isdigit, text)) >= _FEWEST_DIGITS


def _is_phone(text: str) -> bool:
    groups = re.split("[ -]+", text)
    is_schedule = text[0] == "0" and all(map(_CLOCK.fullmatch, groups)) and groups == sorted(groups)
    return not (is_schedule or _OTHER_NUMBER.match(text))
