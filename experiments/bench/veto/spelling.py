"""The ways in which a person might write a value."""

import datetime
from typing import Any

_SMALL = {
    "en": ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"],
    "zh": list("零一两三四五六七八九十"),
}
_MODES = {
    "walking": {"en": ["on foot"], "zh": ["步行", "走路"]},
    "bicycling": {"en": ["by bike", "by bicycle"], "zh": ["骑车", "骑行", "骑自行车"]},
    "driving": {"en": ["by car"], "zh": ["开车", "驾车"]},
    "transit": {"en": ["by public transport"], "zh": ["坐公交", "乘公共交通"]},
}
_PARTS_OF_DAY = {6: "凌晨", 12: "上午", 13: "中午", 18: "下午"}  # By the hour at which each ends.
GERUNDS = {"walking": "walking", "bicycling": "cycling", "driving": "driving", "transit": "public transport"}


def spellings(kind: str, value: Any, language: str) -> dict[str, list[str]]:
    """The texts for a value by style: `as given`, `converted` or `rounded`."""
    english = language == "en"
    match kind:
        case "distance":
            styles = _distance(value, english)
        case "duration":
            styles = _duration(value, language)
        case "clock":
            styles = _clock(value, english)
        case "price":
            forms = ["{} EUR", "€{}", "{} euros"] if english else ["{}欧元", "€{}"]
            styles = {"as given": [form.format(value) for form in forms]}
            styles["rounded"] = _about(value, 10, "{} euros" if english else "{}欧元", english)
        case "temperature" | "degrees":
            below = f"minus {-value} degrees" if english else f"零下{-value}度"
            plain = below if value < 0 else f"{value} degrees" if english else f"{value}度"
            styles = {"as given": [f"{value}°C", plain]}
            styles["converted"] = [f"{round(value * 1.8 + 32)}°F"] * (english and kind == "temperature")
        case "date":
            styles = {"as given": _date(value, english)}
        case "count":
            styles = {"as given": [str(value), *_SMALL[language][value : value + 1]]}
        case "mode":
            styles = {"as given": _MODES[value][language]}
        case _:
            styles = {"as given": [value]}
    return {style: texts for style, texts in styles.items() if texts}


def _about(value: float, step: int, form: str, english: bool) -> list[str]:
    """A hedged round figure, if one lies within 8% of the value."""
    near = round(value / step) * step
    hedges = ["about {}", "roughly {}", "around {}"] if english else ["约{}", "大约{}", "{}左右"]
    return [hedge.format(form.format(near)) for hedge in hedges if 0 < abs(near - value) <= 0.08 * value]


def _distance(metres: int, english: bool) -> dict[str, list[str]]:
    m, km = (["{} m", "{:,} metres"], "{:g} km") if english else (["{}米"], "{:g}公里")
    miles = [f"{metres / 1609.344:.1f} miles"] * (english and metres > 1500)
    if metres >= 10_000:
        rounded = _about(metres / 1000, 10, km, english) + _about(metres / 1000, 1, km, english)
        return {"as given": [km.format(metres / 1000)], "converted": miles, "rounded": rounded}
    tenths = [km.format(round(metres / 1000, 1))] * (metres > 1000)
    return {
        "as given": [form.format(metres) for form in m],
        "converted": [km.format(metres / 1000)] * (metres >= 100) + miles,
        "rounded": _about(metres, 100, m[0], english) + tenths,
    }


def _duration(minutes: int, language: str) -> dict[str, list[str]]:
    english, (hours, rest) = language == "en", divmod(minutes, 60)
    forms = ["{} min", "{} minutes"] if english else ["{}分钟"]
    plain = [form.format(minutes) for form in forms]
    if not hours:
        spelled = [forms[-1].format(word) for word in _SMALL[language][minutes : minutes + 1]]
        return {"as given": plain + spelled, "rounded": _about(minutes, 10, forms[-1], english)}
    whole = "{} hours" if english else "{}小时"
    both = ["{} h {} min", "{} hr and {} minutes", "{}h {}m"] if english else ["{}小时{}分", "{}小时{}分钟"]
    return {
        "as given": [form.format(hours, rest) for form in both] if rest else [whole.format(hours)],
        "converted": plain,
        "rounded": [whole.format(round(minutes / 60, 1)), *_about(minutes / 60, 1, whole, english)],
    }


def _clock(minutes: int, english: bool) -> dict[str, list[str]]:
    hour, minute = divmod(minutes, 60)
    if english:
        twelve = f"{hour % 12 or 12}:{minute:02} {'pm' if 12 <= hour < 24 else 'am'}"
    else:
        part = next((name for end, name in _PARTS_OF_DAY.items() if hour < end), "晚上")
        twelve = f"{part}{hour - 12 * (hour > 12)}点{ {0: '', 30: '半'}.get(minute, f'{minute}分') }"
    return {"as given": [f"{hour:02}:{minute:02}"], "converted": [twelve]}


def _date(day: datetime.date, english: bool) -> list[str]:
    if english:
        return [day.isoformat(), f"{day:%B} {day.day}", f"{day.day} {day:%B}", f"{day:%A}"]
    return [f"{day.month}月{day.day}日", f"{day.month}月{day.day}号", f"周{'一二三四五六日'[day.weekday()]}"]
