import re

import pytest

from tests.tools_env.maps import haversine
from tests.tools_env.support import public
from tools_env.errors import RefusalError
from tools_env.world.gazetteer import load_gazetteer
from tools_env.world.geo import Point


@pytest.fixture(scope="module")
def gazetteer():
    return load_gazetteer()


@pytest.mark.parametrize(
    ("names", "label"),
    [
        ("Beijing; PEKING; 北京; 北京市; 中国北京", "Beijing, CN"),
        ("helsinki; Helsingfors; 赫尔辛基; 赫爾辛基; Helsinki, Finland", "Helsinki, FI"),
        ("Paris; Paris, France; paris fr; Paris，FRA; 法国巴黎", "Paris, FR"),
        ("Paris, US; Paris, Texas; paris tx usa", "Paris, TX, US"),
        ("New York; NYC; 纽约; New York, NY; new york, new york, us", "New York City, NY, US"),
        ("St. Petersburg; Санкт-Петербург", "Saint Petersburg, RU"),
        ("Xi'an; Xi’an; xian; 陕西省西安市", "Xi’an, CN"),
        ("Tromso; TROMSØ", "Tromsø, NO"),
        ("Wien; 维也纳", "Vienna, AT"),
        ("Lisboa", "Lisbon, PT"),
        ("Barcelona", "Barcelona, ES"),
        ("Venice", "Venice, IT"),
        ("London; London, UK", "London, GB"),
        ("London, Canada", "London, CA"),
        ("Monaco", "Monaco, MC"),
        (
            "成都市武侯区; 四川省成都市武侯区; 四川 成都 武侯; 武侯区; 成都市高新区; 成都市郫都区",
            "Chengdu, CN",
        ),
        ("南京市鼓楼区; 江蘇省南京市鼓樓區", "Nanjing, CN"),
        ("徐州市鼓楼区", "Xuzhou, CN"),
        ("北京市朝阳区; 中国北京市北京市海淀区", "Beijing, CN"),
        ("朝阳; 朝阳市", "Chaoyang, CN"),
        ("丽水; 丽水市; 浙江丽水", "Lishui, CN"),
        ("韩国丽水", "Yeosu, KR"),
        ("大田", "Daejeon, KR"),  # And a county of Fujian.
        ("昆山; 苏州市昆山市; 昆山市花桥镇", "Kunshan, CN"),
        ("西双版纳; 西双版纳州; 云南省西双版纳傣族自治州", "Jinghong, CN"),
        ("吉林; 吉林省吉林市", "Jilin, CN"),
        ("台北市大安区", "Taipei, TW"),
        ("Kingston, Ontario; kingston on canada", "Kingston, CA"),
    ],
)
def test_a_city_is_found_by_any_of_its_names(gazetteer, names, label):
    assert {gazetteer.city(name).label for name in names.split("; ")} == {label}


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("Cambridge", ["Cambridge, GB", "Cambridge, MA, US"]),
        ("Springfield, US", ["Springfield, IL, US", "Springfield, MO, US"]),
        ("朝阳区", ["Beijing, CN", "Changchun, CN"]),
        ("Newcastle", ["Newcastle, AU", "Newcastle upon Tyne, GB"]),
    ],
)
def test_namesakes_are_refused_with_candidates_that_can_be_asked_for(gazetteer, name, labels):
    with pytest.raises(RefusalError) as refusal:
        gazetteer.city(name)
    for label in labels:
        assert f"{label} ({gazetteer.city(label).point})" in str(refusal.value)
    assert len(str(refusal.value)) <= 200


@pytest.mark.parametrize(
    "name",
    [
        "xyzzy",
        "ba li",
        "bei jing shi",
        "human",
        "home",
        "airport",
        "downtown",
        "市中心",
        "Paris, Japan",
        ",",
        "市",
        "北京市武侯区",
    ],
)
def test_nonsense_is_no_place(gazetteer, name):
    with pytest.raises(RefusalError, match="unknown place"):
        gazetteer.locate(name)


@pytest.mark.parametrize("name", ["Finland", "Florida", "Lebanon", "法国", "浙江省", "海南", "河北"])
def test_a_country_or_state_is_not_a_town_of_its_name(gazetteer, name):
    with pytest.raises(RefusalError, match="is a country or a state"):
        gazetteer.locate(name)


@pytest.mark.parametrize(
    ("names", "code"),
    [
        ("hel; Helsinki Vantaa Airport; helsinki airport; HEL airport; 赫尔辛基机场", "HEL"),
        ("Heathrow; London Heathrow; heathrow international airport", "LHR"),
        ("Charles de Gaulle; Paris Charles de Gaulle Airport", "CDG"),
        ("nan", "NAN"),  # Also a town in Thailand.
        ("man", "MAN"),  # And a city in Ivory Coast.
    ],
)
def test_an_airport_is_found_by_its_code_or_name(gazetteer, names, code):
    assert {gazetteer.find(name).code for name in names.split("; ")} == {code}


def test_a_city_wins_over_the_code_of_a_smaller_airport(gazetteer):
    assert gazetteer.find("pau").label == "Pau, FR"


@pytest.mark.parametrize(("name", "codes"), [("Paris airport", "CDG.*ORY"), ("北京首都国际机场", "PEK.*PKX")])
def test_an_unclear_airport_is_refused_with_those_of_its_city(gazetteer, name, codes):
    with pytest.raises(RefusalError, match=codes):
        gazetteer.locate(name)


def test_chinese_names_are_the_simplified_ones_in_use(gazetteer):
    names = {"Shenzhen": "深圳", "Guangzhou": "广州", "Tokyo": "东京", "New York": "纽约", "Dubai": "迪拜"}
    names |= {"Seoul": "首尔", "Kuopio": "库奥皮奥", "Paris, US": ""}
    assert {name: gazetteer.city(name).chinese for name in names} == names


def test_only_a_large_citys_main_name_is_major(gazetteer):
    names = ["PARIS", "Jyvaskyla", "Peking", "Nokia", "New York"]
    assert [name for name in names if gazetteer.is_major_city(name)] == ["PARIS", "Jyvaskyla"]


def test_a_point_in_a_district_is_at_its_city(gazetteer):
    kallio = Point(60.1843, 24.9497)
    assert (gazetteer.nearest_city(kallio).name, gazetteer.city_at(kallio).name) == ("Kallio", "Helsinki")


def test_a_county_far_from_its_city_is_where_its_seat_is(gazetteer):
    assert haversine(gazetteer.locate("阿坝藏族羌族自治州九寨沟县"), (33.26, 104.24)) < 5000
    assert haversine(gazetteer.locate("北京市延庆区"), (40.46, 115.97)) < 5000


@pytest.mark.anyio
async def test_every_tool_that_takes_a_city_takes_a_district(helsinki):
    trip = {"origin": "杭州市西湖区", "destination": "成都市武侯区", "date": "2026-06-03"}
    assert re.search("Hangzhou .* Chengdu", await helsinki.call("travel_search_trains", **trip))
    assert re.search("HGH .* (CTU|TFU)", await helsinki.call("travel_search_flights", **trip))
    assert " JZH " in await helsinki.call("travel_search_flights", **trip | {"origin": "松潘县", "days": 6})
    now = await helsinki.call("weather_current_conditions", location="南京市鼓楼区")
    assert now.startswith("2026-06-03 08:00 |")


def test_the_places_of_travelbenchs_users_are_near_their_positions(gazetteer):
    pattern = r"latitude: ([\d.]+)\\nlongitude: ([\d.]+)\\n\\n\*\*用户当前位置描述\*\*\\n(\w+)"
    found = re.findall(pattern, public("travelbench/single_turn.jsonl").read_text())
    metres = [haversine(gazetteer.locate(name), (float(lat), float(lon))) for lat, lon, name in found]
    assert len(metres) > 100 and max(metres) < 400_000 and sorted(metres)[len(metres) // 2] < 30_000


def test_a_well_known_province_is_not_a_town_of_its_name_abroad(gazetteer):
    with pytest.raises(RefusalError, match=r"could be a province of ID .*; Bāli, IN"):
        gazetteer.locate("Bali")
    assert [gazetteer.city(name).country for name in ("Bāli, IN", "Bari", "Phuket")] == ["IN", "IT", "TH"]
