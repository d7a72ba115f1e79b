"""The default corpus: true facts of the world, in one pattern of sentences for each kind of thing.

A sentence whose fact is unknown is left out. The keywords let a question in other words, or in Chinese,
find the passage.
"""

import math
from collections.abc import Iterator

from tools_env.world.corpus.passages import Passage
from tools_env.world.gazetteer import Airport, City, Country, Gazetteer
from tools_env.world.places import Place


def world_facts(gazetteer: Gazetteer) -> Iterator[Passage]:
    countries = gazetteer.countries
    capitals = {
        code: found[0][0]
        for code, country in countries.items()
        if country.capital and (found := gazetteer.cities_named(f"{country.capital}, {code}"))
    }
    for code, country in countries.items():
        yield country_passage(country, capitals[code].chinese if code in capitals else "")
    for city in gazetteer.cities:
        yield city_passage(city, countries[city.country])
    for airport in gazetteer.airports.by_code.values():
        if airport.country in countries:
            people = gazetteer.catchments.people.get(airport.code, 0)
            towns = gazetteer.cities_named(f"{airport.city.split('/')[0]}, {airport.country}")
            chinese = towns[0][0].chinese if towns and airport.city else ""
            yield airport_passage(airport, countries[airport.country], chinese, people)


def city_passage(city: City, country: Country) -> Passage:
    text = f"{_with_chinese(city.name, city.chinese)} is a city in {country.name}."
    text += _sentence("Its population is {}.", city.population)
    text += _sentence("Its time zone is {}.", city.timezone)
    text += f" It is at {city.point}."
    keywords = f"{country.chinese} people inhabitants timezone 城市 人口 时区"
    short = city.name.removesuffix(" City")  # New York, but not Mexico.
    names = (city.name, city.chinese, *[short] * (city.population > 1_000_000 and short != country.name))
    return Passage(city.name, text, "GeoNames", names, keywords, _weight(city.population))


def country_passage(country: Country, chinese_capital: str) -> Passage:
    text = f"{_with_chinese(country.name, country.chinese)} is a country or territory."
    text += _sentence("Its capital is {}.", _with_chinese(country.capital, chinese_capital))
    text += _sentence("Its currency is {}.", country.currency)
    text += _sentence("Its calling code is {}.", country.calling_code)
    text += _sentence("Its languages are {}.", ", ".join(country.languages[:6]))
    text += _sentence("Its population is {}.", country.population)
    keywords = "money phone dialling dialing speak spoken people 国家 首都 货币 电话 区号 语言 人口"
    names = (country.name, country.chinese, *country.other_names)
    return Passage(country.name, text, "GeoNames", names, keywords, _weight(country.population))


def airport_passage(airport: Airport, country: Country, chinese_city: str, people: float) -> Passage:
    place = ", ".join(filter(None, [_with_chinese(airport.city, chinese_city), country.name]))
    text = f"{airport.name} is an airport in {place}. Its IATA code is {airport.code}."
    text += _sentence("Its elevation is {} m.", airport.elevation)
    keywords = "altitude height 机场 代码 三字码 海拔"
    names: tuple[str, ...] = (airport.name, f"{airport.code} airport", f"{airport.city} airport")
    names += (f"{chinese_city} 机场",) * bool(chinese_city)
    return Passage(airport.name, text, "airportsdata", names, keywords, _weight(people))


def place_passage(place: Place) -> Passage:
    text = f"{place.name} is a place of the kind {place.category}. It is at {place.point}."
    text += _sentence("Its opening hours are {}.", place.hours[:200])
    return Passage(place.name, text, "OpenStreetMap", (place.name, *place.aliases), "地点 位置 营业时间", 1.2)


def _with_chinese(name: str, chinese: str) -> str:
    return f"{name} ({chinese})" if chinese else name


def _sentence(pattern: str, fact: str | int) -> str:
    """The sources have "" or 0 for what is unknown."""
    return f" {pattern.format(fact)}" if fact else ""


def _weight(people: float) -> float:
    return 1 + 0.1 * math.log10(max(1, people / 10_000))
