"""The words that the offline judge knows: units, numbers, the calendar, and words that are not names."""

from typing import NamedTuple


class Unit(NamedTuple):
    kind: str
    scale: float = 1.0
    """The size of this unit in its kind's base unit."""
    zero: float = 0.0
    """What this unit reads when the base unit reads 0."""


def _words(text: str) -> list[str]:
    return text.split()


_SPELLINGS = {
    Unit("distance"): "m, meter, meters, metre, metres, 米",
    Unit("distance", 1000): "km, kilometer, kilometers, kilometre, kilometres, 公里, 千米",
    Unit("distance", 1609.344): "mi, mile, miles, 英里",
    Unit("distance", 0.3048): "ft, foot, feet",
    Unit("distance", 0.01): "cm, 厘米",
    Unit("distance", 0.001): "mm, 毫米",
    Unit("duration"): "s, sec, secs, second, seconds, 秒",
    Unit("duration", 60): "min, mins, minute, minutes, 分钟",
    Unit("duration", 3600): "h, hr, hrs, hour, hours, 小时, 个小时",
    Unit("duration", 86400): "day, days, 天",
    Unit("speed"): "km/h, kph, km per hour, 公里/小时, 公里每小时, 千米/小时, 千米每小时",
    Unit("speed", 3.6): "m/s, metre per second, metres per second, meter per second, meters per second, "
    "米/秒, 米每秒",
    Unit("speed", 1.609344): "mph",
    Unit("temperature"): "°c, ° c, °, degree, degrees, degrees c, degrees celsius, celsius, 度, 摄氏度",
    Unit("temperature", 5 / 9, 32): "°f, ° f, degrees f, degrees fahrenheit, fahrenheit, 华氏度",
    Unit("percent"): "%, percent, per cent",
    Unit("EUR"): "€, eur, euro, euros, 欧元",
    Unit("USD"): "$, usd, dollar, dollars, 美元",
    Unit("GBP"): "£, gbp, pound, pounds, 英镑",
    Unit("CNY"): "¥, cny, rmb, yuan, 元, 块",
}
UNITS = {spelling: unit for unit, spellings in _SPELLINGS.items() for spelling in spellings.split(", ")}

_ONES = _words("""zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen""")
_TENS = _words("twenty thirty forty fifty sixty seventy eighty ninety")
NUMBER_WORDS = {word: i for i, word in enumerate(_ONES)} | {word: 10 * i for i, word in enumerate(_TENS, 2)}

CHINESE_DIGITS = {digit: i for i, digit in enumerate("零一二三四五六七八九")} | {"两": 2}
COUNT_WORDS = {word: count for word, count in (NUMBER_WORDS | CHINESE_DIGITS).items() if 2 <= count <= 10}
CHINESE_POWERS = {"十": 10, "百": 100, "千": 1000}
CHINESE_DAY_PARTS = {
    "凌晨": 0,
    "早上": 1,
    "早晨": 1,
    "上午": 1,
    "中午": 10,
    "下午": 12,
    "傍晚": 12,
    "晚上": 13,
}
"""The first of the twelve hours that a time after each word may mean: 中午1点 is 13:00."""

HEDGES = [
    *_words("about around roughly approximately approx. nearly almost some under within"),
    *("just over", "just under", "close to", "less than"),
]
"""Words after which a figure may be rounded further."""

MONTHS = _words("january february march april may june july august september october november december")
WEEKDAYS = _words("monday tuesday wednesday thursday friday saturday sunday")

NAME_VERBS = frozenset(
    _words("""is was has lies sits stands offers serves opens closes would will should comes
    follows suits works looks seems fits gets takes makes wins leaves departs runs costs stays keeps
    remains appears ranks""")
)
"""An unknown word that opens a sentence before one of these is taken for a name."""

PLACE_NOUNS = frozenset(_words("bar bistro cafe café hotel hostel inn museum park pub restaurant"))

ORDINARY_WORDS = frozenset(
    _words("""
    a about according actually address after afternoon afterwards all allow along also alternatively
    although altogether an and another answer any anything are around arrival arrive as at avoid based be
    because before below best better between both bring but by can certainly cheapest check choose close
    closer closest cloudy cold conditions consider continue cost could count currently date day departure
    destination details directions distance do does dress drive driving dry due during duration each
    either enjoy estimated evening every everything expect expected faster fastest feel finally find first
    follow for forecast from get getting give given go going good got great happy have head hello help here
    hi high highs hope how however i if in instead is it its just keep last later leave let location
    look looking looks low lows make may maybe meanwhile more morning most my name near nearby nearest
    neither next night no none not note nothing now of ok okay on once one only open option options or
    otherwise our overall pack per pick place plan please price quickest rain recommendation recommended
    remember result results ride right route safe second see shall shortest should since snow so sorry start
    starting stay step still stop summary sunny sure take temperature temperatures thank thanks that the
    their then there these they third this those though time tip to today together tomorrow tonight total
    traffic travel trip try turn under unfortunately unless until use using via visit wait walk walking want
    warm we wear weather well what when where whether which while who why will wind with within without
    would yes yet you your

    airport arrives board catch charge charger chargers charging code departs depart elevation ev
    fare final flight flights fly kind leaves meet mode number order plane rank ranked recharge
    service stops ticket train trains transit type winner

    above across add advice again against ahead aim alight almost already alternative always among amount
    anyone anyway apart apologies approx approximately assume available average away back backup bad bear
    begin behind besides bet beyond bicycle big bike bonus book bottom breakdown breakfast budget bus buy car
    carry case caution change cheap cheaper cheers choice class clear coat coffee combine come comparison
    compare confirm connection convenient cool cover cross current cycle daily daytime deadline deal depend
    detour difference dinner direct done door double down drop earlier earliest early ease easiest easy else
    end enough entry estimate eta even everybody everyone except exit extra fact fair fallback far farther
    fast few fine finish fit fog food foot free full further gap glad grab group half hand heads hop hot hour
    humidity idea ideal important include indeed info information itinerary jacket journey jump key know
    latest layer least leg length less light like likely line list little long luck luckily lunch main many
    map mark match max maximum metro midday midnight min mind minimum minute miss much must need never new
    news nice nobody noon number off offer opt other out outlook over overnight overview own part pass path
    pay peak people perfect perhaps person plenty plug plus point possible prefer prepare priority public
    pull put quick quicker quite range rate rather rating reach ready reason recommend reckon reminder
    reserve rest return road roughly round run runner same save say schedule search seat set several short
    show shower side simple skip sky slow slower some someone something soon spend spot status steer stick
    straight street stroll such suggest suggestion sun swing switch taxi tell than thing think through thus
    timetable timing too top toward track tram transfer transport umbrella unknown unlike up update upon
    value venue verdict very view warning watch way week weekend welcome whereas whichever whoever whole
    work worth wrap one two three four five six seven eight nine ten
    """)
)
"""Words that a capital letter does not make into a name."""
