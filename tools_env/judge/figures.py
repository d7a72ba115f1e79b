"""Finds the figures in a text (quantities, clock times and dates) and compares them across units."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple


class Unit(NamedTuple):
    kind: str
    scale: float = 1.0
    """The size of this unit in its kind's base unit."""
    zero: float = 0.0
    """What this unit reads when the base unit reads 0."""


_SPELLINGS = {
    Unit("distance"): "m, meter, meters, metre, metres, 米",
    Unit("distance", 1000): "km, kilometer, kilometers, kilometre, kilometres, 公里, 千米",
    Unit("distance", 1609.344): "mi, mile, miles, 英里",
    Unit("distance", 0.3048): "ft, foot, feet, 英尺",
    Unit("distance", 0.9144): "yd, yard, yards",
    Unit("distance", 0.01): "cm, 厘米",
    Unit("distance", 0.001): "mm, 毫米",
    Unit("duration"): "s, sec, secs, second, seconds, 秒",
    Unit("duration", 60): "min, mins, minute, minutes, 分钟",
    Unit("duration", 3600): "h, hr, hrs, hour, hours, 小时, 个小时",
    Unit("duration", 86400): "day, days, 天",
    Unit("speed"): "km/h, kph, km per hour, kilometres per hour, kilometers per hour, 公里/时, "
    "公里/小时, 公里每小时, 千米/小时, 千米每小时",
    Unit("speed", 3.6): "m/s, metre per second, metres per second, meter per second, meters per second, "
    "米/秒, 米每秒",
    Unit("speed", 1.609344): "mph, miles per hour, 英里/小时",
    Unit("speed", 1.852): "knot, knots, kt",
    Unit("temperature"): "°c, ° c, °, degree, degrees, degrees c, degrees celsius, celsius, 度, 摄氏度",
    Unit("temperature", 5 / 9, 32): "°f, ° f, degrees f, degrees fahrenheit, fahrenheit, 华氏度",
    Unit("percent"): "%, percent, per cent",
    Unit("EUR"): "€, eur, euro, euros, 欧元, 欧",
    Unit("USD"): "$, usd, dollar, dollars, 美元",
    Unit("GBP"): "£, gbp, pound, pounds, 英镑",
    Unit("CNY"): "¥, cny, rmb, yuan, 元, 块",
}
UNITS = {spelling: unit for unit, spellings in _SPELLINGS.items() for spelling in spellings.split(", ")}

_ONES = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
NUMBER_WORDS = {word: i for i, word in enumerate(_ONES.split())}
NUMBER_WORDS |= {word: 10 * i for i, word in enumerate(_TENS.split(), 2)}
NUMBER_WORDS |= {digit: i for i, digit in enumerate("零一二三四五六七八九")} | {"两": 2}
_POWERS = {"hundred": 100, "thousand": 1000, "十": 10, "百": 100, "千": 1000}
_DAY_PARTS = {"凌晨": 0, "早上": 1, "早晨": 1, "上午": 1, "中午": 10, "下午": 12, "傍晚": 12, "晚上": 13}
"""The first of the twelve hours that a time after each word may mean: 中午1点 is 13:00."""
_MONTHS = "january february march april may june july august september october november december"
_HEDGE = "about|around|roughly|approximately|approx|nearly|almost|some|under|over|within|close.to|less.than"
_MOST_DEGREES = 2.0
"""How far rounding may move a temperature, whose zero is arbitrary, so a fraction of it means nothing."""


class Figure(NamedTuple):
    text: str
    kind: str
    """`distance`, `time`, `EUR` and so on; `number` without a unit; `field` for a bare value in JSON."""
    value: float
    """In the kind's base unit."""
    step: float = 0.0
    """The precision that it was written with, in the base unit: 100 for "0.9 km"."""
    amount: float | None = None
    """The number as written: 0.9 for "0.9 km"."""
    is_hedged: bool = False

    def restates(self, source: "Figure", rounding: float) -> bool:
        """Whether this is `source`, perhaps in another unit, rounded by at most the fraction `rounding`."""
        if self.kind != source.kind:
            return source.kind == "field" and self.amount == source.amount
        most = _MOST_DEGREES if self.kind == "temperature" else rounding * abs(source.value)
        return abs(self.value - source.value) <= min(self.step / 2, most) + 1e-9


class Span(NamedTuple):
    """A figure, and where it stands in a text."""

    start: int
    end: int
    figure: Figure


def _any_of(words: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(words, key=len, reverse=True)))


_MONTH_NUMBERS = {name: i for i, month in enumerate(_MONTHS.split(), 1) for name in (month, month[:3])}
_MONTH = f"(?-i:{_any_of(name.title() for name in _MONTH_NUMBERS)})"
_UNIT = rf"(?:{_any_of(UNITS)})(?!(?<=[a-z])[a-zà-ÿ])"
_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?"
_ENGLISH = _any_of(filter(str.isascii, NUMBER_WORDS))
_SPELLED = (
    rf"(?:{_ENGLISH})(?:[ -](?:{_ENGLISH}|hundred(?:\ and)?|thousand)){{0,6}}"
    rf"(?=[ -]{_UNIT}(?!\ (?:past|to)\ (?:{_ENGLISH})\b))"  # "Two minutes to eight" is no duration.
)
_UP_TO = rf"\ ?[-–—~到至]\ ?|\ to\ |(?:\ ?[,、/]\ ?{_DIGITS})?(?:,?\ and\ |\ ?[和、/]\ ?)"
"""What joins figures that share a unit."""
_CURRENCY = "[€$£¥]"
_CODE = r"(?-i:(?:\d[A-Z]\d{2,4}|\d+(?![CFHMS])[A-Z])\b)"  # Flight 3U8633 and bus 66K hold no figure.

_FIGURE = re.compile(
    rf"""(?:(?<![a-z\d])|(?<=\dT))(?!{_CODE})(?:
        (?P<year>\d{{4}})[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)(?:T|(?!\d))
      | (?:(?P<year_zh>\d{{4}})年)?(?P<month_zh>\d\d?)月(?P<day_zh>\d\d?)[日号]
      | (?P<day_first>\d\d?)(?:st|nd|rd|th)?\ (?:of\ )?(?P<month_last>{_MONTH})\b
      | (?P<month_first>{_MONTH})\ (?P<day_last>\d\d?)(?:st|nd|rd|th)?\b(?!:\d)
      | (?P<hour>\d\d?)(?::(?P<minute>\d\d)(?!\d)|(?=\ ?[ap]\.?m\b))
        (?::\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)?|Z|\+\d\d:\d\d)?
        (?:\ ?(?P<half>[ap])\.?m\b|\ (?P<late>in\ the\ (?:afternoon|evening)|tonight))?
      | (?P<hedge>(?:{_HEDGE})\ |(?:(?<![\d度cfm米里钟元%])~|[≈约]|大概|将近|接近|差不多|不到)\ ?)?
        (?P<minus>(?<![°%])[-−]|(?<!\S)–|minus\ |零下)?(?P<currency>{_CURRENCY}\ ?)?
        (?!\d\d?(?::\d\d(?!\d)|月\d|\ ?[ap]\.?m\b))(?P<number>{_DIGITS}|{_SPELLED})
        (?:[ -]?(?P<unit>{_UNIT})(?!(?<={_CURRENCY})\d)
          | (?=(?:{_UP_TO})[-−]?{_DIGITS}\ ?(?P<range_unit>{_UNIT})))?
    )""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_HEDGE_AFTER = re.compile(r"左右|上下|以?内| or so\b")
_HOURS_THEN_MINUTES = re.compile(
    r"(?<![\d.])(\d{1,3})[ -]?(?:h|hrs?|hours?|个?小时),?[ -]?(?:and |零)?(\d\d?)"
    r"(?:[ -]?(?=min|分钟)| ?(?P<short>分)|(?P<letter>m\b))"
)
_IDIOMS = {
    "an hour and a half": "1.5 hours",
    "half an hour": "0.5 hours",
    "a quarter of an hour": "15 minutes",
    "an hour": "1 hour",
    "quarter of an hour": "15 minutes",
    "about a minute": "about 1 minute",
    "just a minute": "just 1 minute",
    "only a minute": "only 1 minute",
    "takes a minute": "takes 1 minute",
    "a single minute": "1 minute",
    "a kilometre": "1 km",
    "a kilometer": "1 km",
    "half a mile": "0.5 miles",
    "半公里": "0.5公里",
    "half a kilometre": "0.5 km",
    "half a kilometer": "0.5 km",
    "一个半小时": "1.5小时",
    "两个半小时": "2.5小时",
    "半个小时": "0.5小时",
    "半小时": "0.5小时",
    "一刻钟": "15分钟",
}
_IDIOM = re.compile(rf"(?<![a-z个])(?<!km )(?<!miles )(?:{_any_of(_IDIOMS)})(?![a-z])")
_PER_SECOND = re.compile(r"每秒约? ?([\d.]{1,6}) ?米")
_PER_HOUR = re.compile(r"(?:每小时|时速)(约?) ?([\d.]{1,6}) ?(?:公里|千米)(?![/每])")
_BELOW_ZERO = re.compile(
    rf"(?<![\w.-])(?<!minus )([\d.]{{1,5}}|{_ENGLISH}) ?(?:°C?|degrees?(?: Celsius)?) below (?:zero|freezing)"
)

# Chinese numerals are also parts of words, as in 一点 (a little), so only some units make them figures.
_NUMERAL = "".join(word for word in NUMBER_WORDS | _POWERS if not word.isascii())
_DAY_PART = _any_of(_DAY_PARTS)
_CHINESE_NUMBER = re.compile(
    rf"(?<![\d{_NUMERAL}几数每点万])(?![百千]|一两|两三|[三四五六七八]{{2}})[{_NUMERAL}]{{1,7}}(?:(?=分钟|个?小时|公里|米|欧|摄氏度|度)"
    rf"|(?=[到至][{_NUMERAL}]{{1,3}}(?:摄氏)?度))"
    rf"|(?<![{_NUMERAL}])[{_NUMERAL}]{{1,3}}(?=点(?:半|整|[{_NUMERAL}]{{2,3}}分))"
    rf"|(?:{'|'.join(f'(?<={part})' for part in _DAY_PARTS)})[{_NUMERAL}]{{1,3}}(?=点)"
    rf"|(?<=[点时])(?!十分)[{_NUMERAL}]{{2,3}}(?=分)|(?<=[{_NUMERAL}]点)[二三四五]十[{_NUMERAL}]?"
)
# 时 also means "when", so after a name such as "Charger 3" it makes no time.
_CHINESE_TIME = re.compile(
    rf"(?:(?P<part>{_DAY_PART}) ?)?(?<![\d.])(?<!\d:)(?P<hour>\d\d?)"
    r"(?:(?(part):(?P<after_colon>\d\d)|(?!))| ?(?:点|(?<![a-z] \d)(?<![a-z] \d\d)时) ?"
    r"(?:(?P<half>半)|(?P<minute>\d\d?)(?!\d) ?分?)?)"
)
_FAHRENHEIT_FIRST = re.compile(r"华氏 ?((?:[-−负]|零下)?[\d.]{1,8}) ?度")


def find_figures(text: str) -> tuple[str, Sequence[Span]]:
    """`text` with its figures respelled in digits, and where each stands in that."""
    text = _IDIOM.sub(lambda idiom: _IDIOMS[idiom[0]], text)
    text = _CHINESE_NUMBER.sub(lambda number: str(_spelled(number[0])), text)
    text = _PER_SECOND.sub(r"\1米/秒", _CHINESE_TIME.sub(_clock_time, text))
    text = _BELOW_ZERO.sub(r"minus \1 degrees", _PER_HOUR.sub(r"\1\2公里/小时", text))
    text = _HOURS_THEN_MINUTES.sub(_in_minutes, _FAHRENHEIT_FIRST.sub(r"\1华氏度", text))
    return text, [Span(*match.span(), figure) for match in _FIGURE.finditer(text) for figure in _read(match)]


def with_unit(number: Figure, unit: str) -> Figure:
    kind, scale, zero = UNITS[unit]
    step = number.step * scale * (1 if float(scale).is_integer() else 2)  # A conversion may be cut off.
    return number._replace(kind=kind, value=(number.value - zero) * scale, step=step)


def _spelled(words: Iterable[str]) -> int:
    total = digits = 0
    for word in words:
        if word in _POWERS:
            total, digits = total + (digits or 1) * _POWERS[word], 0
        else:
            digits += NUMBER_WORDS.get(word, 0)
    return total + digits


def _clock_time(match: re.Match[str]) -> str:
    hour = int(match["hour"])
    if match["part"] and hour <= 12:
        first = _DAY_PARTS[match["part"]]
        hour = first + (hour - first) % 12
    minute = 30 if match["half"] else int(match["minute"] or match["after_colon"] or 0)
    touches_a_word = re.match("[a-zA-Z0-9]", match.string[max(0, match.start() - 1) : match.start()])
    return f"{' ' if touches_a_word else ''}{hour}:{minute:02}"


def _in_minutes(match: re.Match[str]) -> str:
    unit = "分钟" if match["short"] else "min" if match["letter"] else ""
    return f"{int(match[1]) * 60 + int(match[2])} {unit}"


def _read(match: re.Match[str]) -> Iterator[Figure]:
    if match["number"]:
        yield _quantity(match)
    elif match["hour"]:
        hour = int(match["hour"])
        if match["half"] or match["late"]:
            hour = hour % 12 + 12 * (match["half"] not in ("a", "A"))
        yield Figure(match[0], "time", hour % 24 * 60 + int(match["minute"] or 0))
    else:
        name = match["month_first"] or match["month_last"]
        month = _MONTH_NUMBERS[name.lower()] if name else int(match["month"] or match["month_zh"])
        day = int(match["day"] or match["day_zh"] or match["day_first"] or match["day_last"])
        yield Figure(match[0], "date", month * 100 + day)
        if year := match["year"] or match["year_zh"]:
            yield Figure(year, "year", int(year), amount=int(year))


def _quantity(match: re.Match[str]) -> Figure:
    number = match["number"].replace(",", "").lower()
    if number[0].isalpha():
        number = str(_spelled(re.split("[ -]", number)))
    unit = (match["unit"] or match["currency"] or match["range_unit"] or "").strip().lower()
    is_signed = not unit or UNITS[unit].kind not in ("duration", "distance") or match["minus"] in ("-", "−")
    amount = -float(number) if match["minus"] and is_signed else float(number)
    is_hedged = bool(match["hedge"] or _HEDGE_AFTER.match(match.string, match.end()))
    step = _precision(number, hedged=is_hedged)
    if not unit:  # It may be an identifier, a room or a year, whose neighbours are no approximation.
        return Figure(match[0], "number", amount, min(step, 1.0), amount, is_hedged)
    if not is_hedged and UNITS[unit].kind != "distance":  # Nobody reads "€100" or "2 h 40 min" as rounded.
        step = min(step, 1.0)
    return with_unit(Figure(match[0], "number", amount, step, amount, is_hedged), unit)


def _precision(number: str, hedged: bool) -> float:
    """The place of the last digit that counts.

    "850" may be a rounded 847, but "10" is a rounded 11, or "25" a rounded 27, only after a word
    such as "about".
    """
    whole, _, decimals = number.partition(".")
    if decimals:
        return 10.0 ** -len(decimals)
    significant = max(len(whole.rstrip("0")), 1 if hedged else 2)
    in_fives = hedged and significant > 1 and whole.rstrip("0").endswith("5")
    return float(("5" if in_fives else "1") + "0" * (len(whole) - significant))
