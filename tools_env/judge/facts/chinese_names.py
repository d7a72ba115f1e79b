"""Finds the names in Chinese text, which has no capitals: by their endings, quotation marks and position."""

import re
from collections.abc import Iterator

_ENDINGS = """
    大酒店 酒店 饭店 宾馆 旅馆 客栈 旅舍 咖啡馆 咖啡厅 咖啡店 咖啡 餐厅 餐馆 酒楼 酒家 面馆 茶馆 茶楼 食堂
    酒吧 酒馆 小馆 小筑 书店 书屋 书局 商店 超市 商场 百货 市场 药店 药房 面包店 面包房 便利店 公园 花园
    广场 博物馆 博物院 美术馆 图书馆 体育馆 剧院 影院 教堂 医院 银行 大学 大厦 中心 机场 码头 大街 大道 大桥
    火车站 地铁站 公交站 充电站 加油站 服务区 车站 站
"""

_PLAIN_WORDS = """
    附近 最近 推荐 建议 选择 前往 参观 经过 途经 路过 抵达 到达 位于 距离 不妨 可以 考虑 试试 看看 不少 很多
    许多 其他 其它 另外 几家 以及 或者 还有 然后 之后 接着 随后 继续 直接 步行 骑车 开车 乘坐 换乘 出发 离开
    返回 预订 入住 查询 咨询 联系 确认 符合 条件 要求 营业 开门 合适 适合 方便 最佳 首选 备选 排名 第一 第二
    第三 最后 所有 全部 任何 沿途 途中 周边 周围 当地 本地 目标 终点 起点 始发 中转 下车 上车 快捷 连锁 经济
    精品 商务 普通 大型 小型 室内 户外 露天 国际 城市 市区 购物 地铁 火车 高铁 公交 电车 汽车 巴士 充电 加油
    官方 网 快餐 中式 西式 日式 素食 安静 热门 著名 知名 一下 一杯 享用 提前 注意 需要 时间 分钟 小时 公里
    欧元 发现 显示 结果 搜索 包括 属于 靠近 邻近 具体 相关 共计 总共 一共 如果 因此 所以 但是 不过 目前 现在
    今天 明天 后天 下雨 晴天 雨天 天气 大家 你们 我们 见面 集合 碰头 停靠 休息 逛逛 走走 老牌 特色 网红 高档
    平价 人气 传统 自助 主题 独立 社区 目的地 沿线 公共 高速 快充 散步 优先 名为 名叫
"""
_PLAIN_CHARACTERS = (
    "的了是在有去到从往向离距和与或及就也都还再又才只最很更较这那该此哪每各某家个座间处所些您你我他她它请"
    "可要会能想找选叫为把被对给于而则但即至约共近坐乘走来回进出过逛喝吃住订看等先后前本下上一两几不没无吧"
    "呢吗米"
)
"""With the plain words, what may stand before an ending without being a name: 一家快捷酒店."""

_COMMON = frozenset(
    _PLAIN_CHARACTERS
    + "二三四五六七八九十百千万半第次趟班段条种位名张份号点分秒时日月年周天早晚午夜晨今明昨常已经正将刚快慢"
    "远长短高低多少大小好坏新旧冷热暖凉阴晴雨雪风雾云温度湿气候预报伞衣服外套穿带保注增减路线程途径道街口"
    "门内里边旁面方地区东西南北左右直转行车船机飞航票价费钱元便宜贵省花付买卖单双往返总合计算差比超足够满"
    "空挤忙闲开关闭停起落达发站乘客人员朋友孩子自己事情问题办法理由需求信息数据结果答案消说告诉知解认觉得"
    "希望喜欢欣赏愉祝旅游玩观景吃饭餐食品饮料茶酒水电量池充续驶驾骑步跑动身体舒适轻松安全稳定准确实际真假"
    "错误抱歉谢帮助提供使用做作工成完始终束之其中间因如若虽然且并非否未必须应当能以为同样别特殊主要重般简"
    "易难复杂顺利通交堵塞况状态变化划排列表项目标类型式选择挑决赶及迟延留意记住心担放耐待接送取换改退查找"
    "搜寻见听询详细具参考仅概估均平整部局值荐优势缺佳棒美漂亮精彩丰富首末初依按照根随补休歇绕偏沿历耗惠临"
    "夏冬春秋"
)
"""Characters of everyday prose. Three others in a row, where a name would stand, are taken for one."""

_HAN = "\u3400-\u9fff"
_PLAIN = re.compile(f"{'|'.join(_PLAIN_WORDS.split())}|[{_PLAIN_CHARACTERS}]|[^{_HAN}]")
_ENDING = re.compile("|".join(sorted(_ENDINGS.split(), key=len, reverse=True)))
_KNOWN = re.compile("|".join([_ENDING.pattern, *_PLAIN_WORDS.split()]))
_QUOTED = re.compile(f"[“「『《]([{_HAN}]{{2,12}})[”」』》]")
_RUN = re.compile(f"[{_HAN}]+")
_LONGEST = 8


def find_chinese_names(text: str) -> Iterator[str]:
    """The part of each name that tells it from others: 金海湾 for 金海湾大酒店."""
    yield from (
        name for name in _QUOTED.findall(text) if _PLAIN.sub("", name) and not _ENDING.fullmatch(name)
    )
    for run in _RUN.findall(text):
        start = 0
        for ending in _ENDING.finditer(run):
            own = _PLAIN.split(run[max(start, ending.start() - _LONGEST) : ending.start()])[-1]
            start = ending.end()
            if len(own) > 1:
                yield own
        rare = "".join(" " if character in _COMMON else character for character in _KNOWN.sub(" ", run))
        yield from (name for name in rare.split() if 3 <= len(name) <= 5 and _stands_alone(name, run))


def _stands_alone(name: str, run: str) -> bool:
    before, _, after = run.partition(name)
    if not (before or after):  # As likely an idiom.
        return False
    return (not before or before[-1] in "是叫去到在有荐往过的家比数选为") and (
        not after or after[0] in "距离位对在是比吧上下补充需要就最也正不和"
    )
