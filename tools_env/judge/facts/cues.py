"""The English and Chinese wording that tells what a figure is said of, and how it was worked out.

The patterns read text in lower case, in which a run of `#` stands for a figure and a run of `@` for a name.
"""

import re


def _cue(english: str, chinese: str = "(?!)") -> re.Pattern[str]:
    """Compiles a pattern of alternatives. The English ones are comma-separated, and match whole words."""
    either = "|".join(" ".join(each.split()) for each in english.split(","))
    return re.compile(rf"(?<![a-z])(?:{either})(?![a-z])|{'|'.join(chinese.split())}")


class Choice:
    """Several cues, each with a meaning. The first to match at a place wins."""

    def __init__(self, **cues: re.Pattern[str]) -> None:
        self._pattern = re.compile("|".join(f"(?P<{name}>{cue.pattern})" for name, cue in cues.items()))

    def meanings(self, text: str) -> list[str]:
        """The meanings of the cues in `text`, in order, with repeats in a row counted once."""
        found = [str(match.lastgroup) for match in self._pattern.finditer(text)]
        return [meaning for i, meaning in enumerate(found) if not i or found[i - 1] != meaning]

    def without(self, text: str) -> str:
        return self._pattern.sub("", text)


MODES = Choice(
    walking=_cue("walk(?:s|ing)?, on foot", "步行 走路 徒步 走着 (?<=[再先后])走(?=#)"),
    bicycling=_cue("(?:bi)?cycl(?:e|es|ing), bik(?:e|es|ing)", "骑 自行车 单车"),
    driving=_cue("driv(?:e|es|ing), car", "开车 驾车 自驾 驾驶"),
    transit=_cue("transit, public transport(?:ation)?, bus, tram, metro, subway", "公交 公共交通 地铁 电车"),
)

ROLES = {
    "time": Choice(
        opens=_cue(
            "opens, opening, open (?:at|from|since), closed (?:until|till)",
            "开门 开业 开始营业 起营业 (?<=#)开始",
        ),
        closes=_cue(
            "clos(?:e|es|ing), shuts?, until, till",
            "关门 打烊 闭店 闭馆 结束营业 (?:营业|开)[到至] (?<=#)[才就]?关",
        ),
        leaves=_cue(
            "leav(?:e|es|ing), depart(?:s|ing|ure)?, (?:set|sets|setting|take|takes|taking) (?:off|out), "
            "(?:pulls?|head) out, out the door, out of(?= @), boarding, board(?= ), on your way, "
            "(?:is|be) off, go(?:es)?(?= at)",
            "出发 发车 起飞 启程 动身 出门 驶离 始发 起程 上路 上车 登机 开出 (?<=#)[走开发]",
        ),
        arrives=_cue(
            "arriv(?:e|es|ing|al), due, (?:is|are) in(?= @), in(?:to)? @+ (?:at|by), reach(?:es|ing)?, "
            "land(?:s|ing)?, (?:get|gets|getting|pulls?) (?:you )?(?:in|into|to|there), "
            "be (?:at|in|there), touch(?:es)? down, (?:rolls?|turns?) up, make it",
            "到达 抵达 到站 落地 终到 降落 送到 (?<=#)[就即便能可以]*到(?!#)",
        ),
    ),
    "temperature": Choice(
        low=_cue(
            "lows?, lowest, min, minimum, coldest, coolest, overnight, nights?, mornings?, dawn, early on, "
            "as (?:cold|cool) as, bottoms?, down to, (?:drop|dip|fall)[a-z]*(?! from)",
            "最低 低温 最冷 低至 [降跌][到至] 夜[里间] 清晨 凌晨 早[上晨] 一早 冷的时候",
        ),
        high=_cue(
            "highs?, highest, max, maximum, warmest, hottest, daytime, by day, afternoons?, midday, "
            "as (?:warm|hot) as, up to, (?:peak|climb|ris|top)[a-z]*(?! from)",
            "最高 高温 最热 最暖 高达 升[到至] 白天 午后 中午 下午 热的时候",
        ),
    ),
    "distance": Choice(
        off=_cue(
            "(?<=# )off(?= ?$), (?:off|from|out of) (?:the|your) (?:route|way|path|road|line), detour, "
            "side of, aside",
            "偏离 绕 多走 偏出 [离距]路 路[边旁] (?:路线|线路)相[隔距]",
        ),
        along=_cue(
            "(?<=# )(?:along|into|mark|point|after(?= you)), (?<=# )in(?= ?$), (?:after|at|gone)(?= #), "
            "from (?:the|where you) start(?:ed)?",
            "(?:沿途|起点|出发[点后]|行进|行驶|开出|第)(?=#) (?<=#)[之以]?[处后]",
        ),
        straight=_cue("crow flies, straight.line, beeline, direct distance", "直线"),
        route=_cue(
            "(?:route|path) (?:is|covers|runs|measures), (?:route|travel) (?:length|distance)",
            "路程 实际 (?:路线|线路)全?长",
        ),
    ),
}
"""For each kind of figure, the roles that it may have in a record."""

OPPOSITES = {
    role: other
    for pair in [("opens", "closes"), ("leaves", "arrives"), ("low", "high"), ("along", "off")]
    for role, other in (pair, pair[::-1])
}

BOUNDS = Choice(
    low=_cue("(?:(?:cold|cool|low)er than|below|under)(?= #)", "低于"),
    high=_cue("(?:(?:warm|hott|high)er than|above|exceed)(?= #)", "高于 超过"),
)
"""Denied, each gives a temperature its role: "no colder than 4°C"."""

STOPS = Choice(
    board=_cue(
        "board(?:ing)?, (?:get|hop|getting) on, catch, rid(?:e|ing) from",
        "上车 乘车(?![到至]) (?<=@)站?[坐乘搭]",
    ),
    alight=_cue(
        "alight(?:ing)?, (?:get|hop|step|getting) off, stay on, rid(?:e|ing) (?:to|as far as)",
        "下车 (?<=@)下(?!一) [坐乘]车[到至] (?<=[坐乘])[到至]",
    ),
)

DAYS = Choice(
    after_tomorrow=_cue("day after tomorrow", "后天"),
    next=_cue("(?:next|following) day, day after", "第二天 次日 隔天 翌日 后一天 转天"),
    tomorrow=_cue("tomorrow", "明[天日早晚]"),
    today=_cue("today, tonight", "今[天日晚]"),
    any=_cue("week, weekend, days, later", "周末 [这本下]周(?![一二三四五六日天]) [几两]天 之后 随后"),
    **{
        day: _cue(day, f"(?:周|星期|礼拜)[{numerals}]")
        for day, numerals in zip(
            ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"],
            [*"一二三四五六", "日天"],
            strict=True,
        )
    },
)

CONTRAST = _cue(
    "(?<=[^a-z] )not(?= [#@]), (?<!er )than, than(?! #), unlike, over(?! an? ), instead of, "
    "compared (?:to|with), beat(?:s|ing)?, ahead of",
    "相?比(?![较如]) 不同于 而不是 (?:不用|不必|无需)[花付]",
)
"""Opens an aside, after which the answer returns to its subject."""

CONJUNCTION = _cue(
    "and, or, but, while, whereas, then, so, versus, vs, against, with", "、 而 (?<![暖温])和 或 但"
)

OTHERS = _cue(
    "others?, another, alternatives?, otherwise, rest, the next(?! day), runner.up, both, without, "
    "the one (?:before|after), (?:fares|prices|options|trains|flights), "
    "(?:a|an) (?:later|earlier|cheaper|faster|slower), "
    "the (?:cheapest|dearest|priciest|earliest|latest|fastest|slowest|nearest|closest|farthest|furthest)",
    "其[他它余] 另 别的 下一[班趟家个] 最(?:便宜|贵|早|晚|快|慢|近|远)的",
)
"""Turns from the subject to something that the answer does not name."""

SAME_SUBJECT = re.compile(r"\W*(?:(?:and |but )?(?:it|that|this|which)\b|[它这该])")
FRONTED = re.compile(r"\W*(?:(?:at|for|after|just|only|in|with) |#|[只仅]|.*#[处外])")
"""Opens a phrase that speaks of what follows: "At 120 m, Ekberg is closest"."""

NEGATION = _cue("not, never, [a-z]+n['’]t, no(?= [a-z]+er than)", "不(?![过妨少错远用])")
NOT_UNTIL = re.compile(r"(?:\bnot|n['’]t)( [a-z@ ]{1,60}) (?:until|till)\b")
"""It denies nothing: what does not open until nine opens at nine."""
NO_VERB = re.compile(r"(?:\b(?:and|but|at|on|for|the|it|is|that|figure)\b|[\W则是为而])*")
"""A clause that, but for its day, leans on the one before: "Friday peaks at 9°C, and Saturday at 7°C"."""
WHERE = re.compile(r"\W*(?:where|在[那此这])")
FROM_TO = re.compile(r"(?:from |[从由])@+ ?[^@]{0,3}(?:to |[到往至])@")
UP_TO_A_NAME = re.compile(r"(?:\bto (?:the )?|[到至])@")
ONWARDS = _cue("then, next, from there, onwards?, on to", "再 然后 接着")
RANGE = re.compile(r" ?(?:[-–—~→到至和]|(?:up )?to|until|till|and) ?")

WHOLE = _cue(
    "total(?:s|ling|ing)?, altogether, together, in all, overall, combined, whole, entire, sum, all told, "
    "adds? up, comes? to, door.to.door, start.to.finish, end.to.end, including, all of you, everyone, group",
    "共 合计 总 全程 加起来 累计 加上 整[个段趟] 从头到尾",
)
JOURNEY = _cue("(?<=# )(?:journey|trip), (?:journey|trip) (?:is|covers|of)")
"""Like `WHOLE`, it speaks of no single step, but it promises no sum."""
AWAY = _cue("away, from, off, distant, distance(?! of)", "离 距 外 隔")
"""A distance with one of these may be the straight line, though a way of travel has been named."""
LINK = _cue("to, from, between", "→ -> 到 至 离 距 之间")
"""Between two names, it speaks of the way from one to the other."""
BOTH_WAYS = _cue("round.trip, return, and back, both ways, twice, double", "往返 来回")
DAY_OF_MONTH = re.compile(r"(?<=#)(?:(?:st|nd|rd|th)\b|[号日])")
TRAILING_WORDS = re.compile(r" (?!departure|arrival)[a-z@]")
"""English verbs come before their time, so words after the last one say nothing of it."""
ORDINAL = re.compile(r"(?:\b(?:step|leg|option|stop|day) |第|方案)$")
PARTY = re.compile(
    r" ?(?:(?:people|persons|adults|passengers|travell?ers|tickets|seats|nights|of (?:you|us))\b"
    r"|个?人|[位张晚])"
)
"""Follows a number by which a price may be multiplied."""

COMPARISON = _cue(
    "sav(?:e|es|ed|ing|ings), gain(?:s|ing)?, differen(?:ce|t), differs?, gap, swing, spread, apart, extra, "
    "more, less, fewer, spare, left, leaves? (?:you )?(?:with )?#+, remain(?:s|ing)?, under, below, above, "
    "(?<=# )(?:before|after|early), beyond, ahead, behind, margin, "
    "shaves?, (?:under)?cuts?, knocks?, trims?, between(?! @), by(?= #), adds, beats?, another, wait, "
    "los(?:e|es|ing), wast(?:e|es|ing), "
    "(?:cheap|dear|prici|fast|quick|slow|clos|near|furth|farth|long|short"
    "|earli|lat|soon|warm|cold|cool|high|low)er",
    "比 省 差 剩 余 提前 再 间隔 相隔 缩短 领先 减少 继续 耽误 浪费 "
    "(?<![最附])(?:[快慢近远贵多少早晚高低长短]|便宜)[了出上花要走用付]?(?=#)",
)
"""A figure in such a clause may be a difference."""

SAVING_BEFORE = re.compile(
    r"(?:\b(?:sav(?:es?|ing)(?: you)?|(?:difference|saving|swing) of) "
    r"|(?:节?省下?|相差|温差|(?<![最附更较很将接])(?:[快慢近远贵]|便宜))了?)$"
)
SAVING_AFTER = re.compile(r" (?:less|cheaper|dearer|faster|quicker|slower|closer|nearer|warmer|colder)\b")
"""A figure right beside one of these two must be a difference."""
