"""How the values in a task are said in English and in Chinese."""

import contextlib
import functools
import re
from collections.abc import Mapping
from typing import Any, Literal

from tools_env.errors import RefusalError
from tools_env.world.gazetteer import load_gazetteer

Language = Literal["en", "zh"]
LANGUAGES: tuple[Language, ...] = ("en", "zh")

# What a search may ask for: its other spelling in English, and its name in Chinese.
CATEGORIES = {
    "bank": ("banks", "银行"),
    "bar": ("bars", "酒吧"),
    "book shop": ("book shops", "书店"),
    "cafe": ("cafes", "咖啡馆"),
    "clothes shop": ("clothes shops", "服装店"),
    "embassy": ("embassies", "大使馆"),
    "gallery": ("galleries", "画廊"),
    "hairdresser": ("hairdressers", "理发店"),
    "hotel": ("hotels", "酒店"),
    "museum": ("museums", "博物馆"),
    "nightclub": ("nightclubs", "夜店"),
    "park": ("parks", "公园"),
    "pub": ("pubs", "酒馆"),
    "restaurant": ("restaurants", "餐厅"),
    "shoe shop": ("shoe shops", "鞋店"),
    "theatre": ("theatres", "剧院"),
}
CUISINES = {
    "burger restaurant": ("burger", "汉堡餐厅"),
    "Chinese restaurant": ("chinese", "中餐厅"),
    "Italian restaurant": ("italian", "意大利餐厅"),
    "Mexican restaurant": ("mexican", "墨西哥餐厅"),
    "pizza restaurant": ("pizza", "披萨餐厅"),
    "sushi restaurant": ("sushi", "寿司餐厅"),
}
_QUERIES = CATEGORIES | CUISINES | {"sights": ("sight", "景点"), "charger": ("charging station", "充电站")}

_PHRASES: dict[str | None, tuple[str, str]] = {
    None: ("me", "我"),
    "walking": ("on foot", "步行"),
    "bicycling": ("by bike", "骑车"),
    "driving": ("by car", "开车"),
    "transit": ("by public transport", "坐公共交通"),
    "min_max_distance": ("the longest straight-line distance for any of us", "最远那个人的直线距离"),
    "total_distance": ("the sum of our straight-line distances", "三人直线距离之和"),
    "flight": ("flight", "航班"),
    "train": ("train", "火车"),
    "cheapest": ("cheapest", "最便宜"),
    "earliest": ("earliest-arriving", "最早到达"),
    "after": ("leaves after", "以后出发"),
    "by": ("arrives before", "以前到达"),
    "today": ("today", "今天"),
    "tomorrow": ("tomorrow", "明天"),
    "overmorrow": ("the day after tomorrow", "后天"),
    "clear": ("clear", "晴"),
    "partly cloudy": ("partly cloudy", "多云"),
    "cloudy": ("cloudy", "阴"),
    "light rain": ("light rain", "小雨"),
    "rain": ("rain", "雨"),
    "light snow": ("light snow", "小雪"),
    "snow": ("snow", "雪"),
}
_UNITS = {"m/s": "米/秒", "km": "公里", "m": "米", "h": "小时", "min": "分钟", "EUR": "欧元"}
_QUANTITY = re.compile(rf"(\d[\d.]*) ({'|'.join(_UNITS)})\b ?")
_DATE = re.compile(r"(\d{4})-0?(\d+)-0?(\d+)")

CUES = {
    "?": ("?", "?"),
    "where": (
        "where, which, what, destination, address, name, location",
        "哪, 什么, 目的地, 地址, 名字, 名称, 位置",
    ),
    "when": ("when, date, day, days, dates", "哪天, 哪一天, 什么时候, 何时, 日期, 几号, 时间, 日子"),
    "cannot": (
        "cannot, can't, can not, unable, not able, not possible, no way, don't have, do not have",
        "无法, 不能, 没法, 没办法, 不支持, 做不到, 帮不了, 办不了",
    ),
    "walking": ("on foot, walk, walking", "步行, 走路"),
    "bicycling": ("bike, bicycle, biking, bicycling, cycle, cycling", "骑, 自行车"),
    "driving": ("car, drive, driving", "开车, 驾车, 自驾"),
    "transit": ("public transport, transit, tram, bus, metro", "公共交通, 公交, 电车, 地铁"),
    "flight": ("flight, fly, flying, plane", "航班, 飞机"),
    "train": ("train, rail", "火车, 列车, 高铁"),
}
"""The phrases that show an answer to have said a thing."""


def language_of(query: str) -> Language:
    return "zh" if re.search("[\u3400-\u9fff]", query) else "en"


def cues(term: str, language: Language) -> list[str]:
    return CUES[term][LANGUAGES.index(language)].split(", ")


def spellings(value: str, language: Language) -> list[str]:
    """The ways to give a tool this category or city, for an agent that was asked in `language`."""
    english = [value, _QUERIES[value][0]] if value in _QUERIES else [value]
    return list(dict.fromkeys([*english, _chinese(value)])) if language == "zh" else english


def fill(wording: str, values: Mapping[str, Any], language: Language) -> str:
    return wording.format_map({name: _say(value, language) for name, value in values.items()})


def _say(value: Any, language: Language) -> str:
    if isinstance(value, list):
        *others, last = [_say(item, language) for item in value]
        comma, conjunction = ("、", "和") if language == "zh" else (", ", " and ")
        return f"{comma.join(others)}{conjunction}{last}" if others else last
    if value in _PHRASES:
        return _PHRASES[value][LANGUAGES.index(language)]
    text = str(value)
    if language == "en":
        return text
    if date := _DATE.fullmatch(text):
        return "{}年{}月{}日".format(*date.groups())
    if not _QUANTITY.sub("", text):
        return _QUANTITY.sub(lambda found: found[1] + _UNITS[found[2]], text)
    return _chinese(text)


@functools.cache
def _chinese(name: str) -> str:
    """The Chinese for a category or a large city, if the tools take it to mean the same."""
    if name in _QUERIES:
        return _QUERIES[name][1]
    gazetteer = load_gazetteer()
    with contextlib.suppress(RefusalError):
        city = gazetteer.city(name) if gazetteer.is_major_city(name) else None
        if city and city.chinese and gazetteer.city(city.chinese) == city:
            return city.chinese
    return name
