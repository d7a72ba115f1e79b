import pytest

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
    ],
)
def test_a_city_is_found_by_any_of_its_names(gazetteer, names, label):
    assert {gazetteer.city(name).label for name in names.split("; ")} == {label}


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("Cambridge", ["Cambridge, GB", "Cambridge, MA, US"]),
        ("Springfield, US", ["Springfield, IL, US", "Springfield, MO, US"]),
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
    ],
)
def test_nonsense_is_no_place(gazetteer, name):
    with pytest.raises(RefusalError, match="unknown place"):
        gazetteer.locate(name)


@pytest.mark.parametrize("name", ["Finland", "Florida", "Lebanon", "法国"])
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
