"""What people call places, in English and Chinese. Plain data: phrases are separated by commas.

Case, accents and English plurals do not matter. A category that is not here is still found by its own name.
"""

# The map's category, and its other names.
CATEGORIES = {
    "airport": "aerodrome, 机场, 飞机场, 機場",
    "alcohol shop": "liquor store, off licence, bottle shop, 酒类商店, 烟酒店",
    "artwork": "public art, statue, sculpture, 雕塑, 雕像",
    "atm": "cash machine, cashpoint, cash point, cash dispenser, 取款机, 自动取款机, 提款机, atm机",
    "bakery": "baker, bread, boulangerie, 面包店, 面包房, 烘焙店",
    "bank": "bank branch, 银行, 銀行",
    "bar": "cocktail bar, 酒吧",
    "beach": "海滩, 沙滩",
    "beauty shop": "beauty salon, 美容院, 美容店",
    "bench": "长椅",
    "bicycle parking": "bike parking, bike rack, 自行车停车场, 自行车停放处",
    "bicycle rental": "bike rental, bike hire, bike share, city bike, 共享单车, 自行车租赁",
    "bicycle shop": "bike shop, bike store, 自行车店",
    "book shop": "bookshop, bookstore, book store, 书店, 書店",
    "bureau de change": "currency exchange, money exchange, 货币兑换, 外币兑换",
    "bus station": "bus terminal, coach station, 汽车站, 客运站",
    "bus stop": "公交站, 公交车站, 巴士站",
    "butcher shop": "butcher, 肉店, 肉铺",
    "cafe": "coffee, coffee shop, coffee house, coffeehouse, 咖啡, 咖啡馆, 咖啡店, 咖啡厅, 咖啡館, 咖啡廳",
    "camp site": "campsite, campground, camping, 露营地, 营地",
    "car rental": "car hire, rental car, rent a car, 租车, 租车行, 汽车租赁",
    "car repair shop": "car repair, auto repair, mechanic, 汽修店, 修车, 修车店, 汽车维修",
    "car wash": "洗车, 洗车店",
    "casino": "赌场",
    "castle": "城堡",
    "charging station": "charger, charging, charging point, charge point, ev charger, ev charging, "
    "ev charging station, ev charging point, car charger, electric car charger, electric car charging, "
    "electric vehicle charger, electric vehicle charging, electric vehicle charging station, "
    "充电, 充电桩, 充电站, 电动车充电桩, 电动车充电站, 电动汽车充电桩, 电动汽车充电站, 汽车充电桩, 充電站",
    "cinema": "movie theater, movie theatre, movies, 电影院, 影院, 影城",
    "clinic": "诊所",
    "clothes shop": "clothes, clothing, clothing store, clothing shop, clothes store, 服装店, 衣服店",
    "consulate": "领事馆",
    "convenience shop": "convenience store, corner shop, 便利店",
    "dentist": "dental clinic, 牙医, 牙科, 牙科诊所",
    "department store shop": "department store, 百货, 百货商店, 百货公司",
    "doctors": "gp, physician, 医生",
    "drinking water": "water fountain, drinking fountain, 饮用水, 饮水点",
    "electronics shop": "electronics store, 电器店, 数码店",
    "embassy": "大使馆, 使馆, 大使館",
    "fast food": "fast food restaurant, takeaway, takeout, 快餐, 快餐店, 小吃, 小吃店",
    "ferry terminal": "ferry, 渡轮码头, 码头",
    "fire station": "消防站, 消防队",
    "fitness centre": "gym, fitness, fitness center, 健身房, 健身中心",
    "florist": "flower shop, 花店",
    "fountain": "喷泉",
    "fuel": "petrol, gas, gasoline, diesel, petrol station, gas station, fuel station, filling station, "
    "service station, fuel stop, 加油, 加油站",
    "gallery": "art gallery, 画廊, 美术馆, 艺术馆, 畫廊, 美術館",
    "garden": "花园",
    "gift shop": "souvenir, souvenir shop, 礼品店, 纪念品店",
    "guest house": "guesthouse, bed and breakfast, b&b, 民宿, 客栈",
    "hairdresser": "barber, barber shop, barbershop, hair salon, haircut, 理发, 理发店, 美发店, 发廊",
    "hospital": "医院, 醫院",
    "hostel": "youth hostel, 青年旅舍, 青年旅社, 青旅",
    "hotel": "酒店, 宾馆, 旅馆, 旅店, 旅館",
    "information": "tourist information, visitor centre, visitor center, 游客中心, 问讯处",
    "jewelry shop": "jeweller, jeweler, jewellery, jewellery shop, 珠宝店, 首饰店",
    "kindergarten": "幼儿园",
    "kiosk": "报刊亭, 售货亭",
    "laundry shop": "laundry, laundromat, launderette, 洗衣店",
    "library": "图书馆, 圖書館",
    "mall": "shopping mall, shopping centre, shopping center, 商场, 购物中心",
    "marketplace": "market, 市场, 集市, 菜市场",
    "memorial": "纪念碑",
    "mobile phone shop": "phone shop, phone store, 手机店",
    "monument": "古迹",
    "museum": "博物馆, 博物院, 博物館",
    "nightclub": "night club, disco, 夜店, 夜总会",
    "optician": "眼镜店",
    "park": "公园, 公園",
    "parking": "car park, carpark, parking lot, parking garage, car parking, 停车, 停车场, 停車場",
    "peak": "summit, mountain, 山峰",
    "pharmacy": "chemist, drugstore, drug store, 药店, 药房, 藥局, 藥店",
    "place of worship": "宗教场所",
    "playground": "儿童游乐场, 游乐场",
    "police": "police station, 警察局, 派出所, 公安局",
    "post box": "postbox, mailbox, 邮筒",
    "post office": "邮局",
    "pub": "tavern, 酒馆, 小酒馆, 啤酒屋",
    "restaurant": "diner, bistro, 餐厅, 餐馆, 饭馆, 饭店, 菜馆, 餐廳, 餐館",
    "school": "学校",
    "shoe shop": "shoe store, 鞋店",
    "shop": "store, shopping, 商店, 购物",
    "sports centre": "sports center, 体育中心, 体育馆",
    "sports shop": "sporting goods, 体育用品店",
    "square": "plaza, 广场",
    "stadium": "体育场",
    "station": "train station, railway station, rail station, train, train stop, railway stop, "
    "火车站, 高铁站, 车站, 火車站",
    "subway entrance": "metro, subway, metro station, subway station, metro entrance, 地铁, 地铁站, 地铁口",
    "supermarket": "grocery store, groceries, 超市",
    "swimming pool": "游泳池, 游泳馆",
    "taxi": "taxi rank, taxi stand, 出租车, 出租车站",
    "theatre": "theater, 剧院, 剧场, 戏院, 劇院",
    "theme park": "amusement park, 游乐园, 主题公园",
    "toilets": "public toilet, restroom, public restroom, bathroom, washroom, lavatory, wc, loo, "
    "厕所, 公厕, 公共厕所, 洗手间, 卫生间, 廁所",
    "townhall": "town hall, city hall, 市政厅",
    "toy shop": "toy store, 玩具店",
    "tram stop": "tram, tram station, 电车站, 有轨电车站",
    "university": "大学",
    "veterinary": "vet, veterinarian, 宠物医院, 兽医",
    "viewpoint": "lookout, scenic view, 观景台, 观景点",
    "zoo": "动物园",
    # A place of worship is also one of these, by its religion.
    "church": "教堂",
    "mosque": "清真寺",
    "synagogue": "犹太教堂",
    "temple": "寺庙, 寺院",
}

# A group's names, and its categories.
SIGHTS = (
    "attraction, museum, gallery, viewpoint, monument, castle, fort, ruins, archaeological site, zoo, "
    "aquarium, theme park, landmark"
)
EATERIES = "restaurant, fast food, cafe, food court, ice cream"
LODGING = "hotel, hostel, guest house, motel, apartment, chalet, alpine hut"
GROUPS = {
    "attraction, tourist attraction, sights, sightseeing, landmark, things to do, point of interest, "
    "景点, 旅游景点, 景区, 名胜, 名胜古迹, 观光, 景點": SIGHTS,
    "food, eat, eatery, dining, cuisine, lunch, dinner, 美食, 吃饭, 餐饮, 吃的, 料理, 菜": EATERIES,
    "accommodation, lodging, stay, 住宿": LODGING,
    "nightlife, drinks, 夜生活": "bar, pub, nightclub, biergarten",
}

# The map's cuisine, and its other names.
CUISINES = {
    "american": "美式, 美国菜",
    "asian": "亚洲, 亚洲菜",
    "barbecue": "bbq restaurant, 烧烤, 烤肉",
    "breakfast": "早餐",
    "bubble tea": "boba, 奶茶",
    "burger": "hamburger, 汉堡, 汉堡包",
    "cake": "蛋糕",
    "chicken": "fried chicken, 炸鸡",
    "chinese": "中餐, 中餐厅, 中餐馆, 中国菜, 中式",
    "finnish": "芬兰菜",
    "french": "法国, 法餐, 法餐厅, 法式",
    "german": "德国, 德式",
    "greek": "希腊",
    "halal": "清真",
    "hot pot": "hotpot, 火锅",
    "ice cream": "gelato, 冰淇淋, 冰激凌",
    "indian": "印度",
    "italian": "意大利, 意餐, 意式, 義大利",
    "japanese": "日本, 日料, 日式, 日餐",
    "kebab": "doner, 土耳其烤肉",
    "korean": "韩国, 韩餐, 韩式, 韩料",
    "lebanese": "黎巴嫩",
    "mediterranean": "地中海",
    "mexican": "墨西哥",
    "nepalese": "nepali, 尼泊尔",
    "noodle": "面馆, 面条",
    "nordic": "北欧",
    "pasta": "意面, 意大利面",
    "pizza": "pizzeria, 披萨, 比萨",
    "ramen": "拉面",
    "regional": "local food, local cuisine, 本地菜, 当地菜, 特色菜",
    "russian": "俄罗斯, 俄餐, 俄式",
    "salad": "沙拉",
    "sandwich": "三明治",
    "seafood": "海鲜",
    "spanish": "西班牙",
    "steak": "steakhouse, steak house, 牛排, 牛排馆",
    "sushi": "sushi bar, 寿司, 壽司",
    "tapas": "tapas bar",
    "tea": "tea house, teahouse, 茶馆, 茶室",
    "thai": "泰国, 泰餐, 泰式",
    "turkish": "土耳其",
    "vegan": "纯素",
    "vegetarian": "veggie, 素食, 素菜",
    "vietnamese": "越南",
    "western food": "western restaurant, 西餐, 西餐厅, 西式",
}

# A cuisine, and those that count as it too.
NARROWER_CUISINES = {
    "asian": "chinese, japanese, sushi, ramen, korean, thai, vietnamese, indian, nepalese, noodle",
    "barbecue": "grill",
    "chinese": "sichuan, cantonese, dim sum, hot pot",
    "italian": "pasta",
    "japanese": "sushi, ramen, okinawan",
    "mexican": "tex mex",
    "nordic": "scandinavian, finnish, swedish, norwegian, danish",
    "regional": "local",
    "seafood": "fish",
    "spanish": "tapas",
    "vegetarian": "vegan",
    "western food": "western, french, italian, spanish, german, american, european, steak",
}

# Words that ask for the places that are open, and words that ask for nothing.
OPEN = "open, open now, now open, open right now, currently open, still open, " + (
    "营业中, 正在营业, 在营业, 还在营业, 现在营业, 现在还营业, 现在开门, 还开着, 开着, 開著, 營業中"
)
FILLERS = (
    "a, an, the, some, any, that, which, is, are, to, for, find, place, spot, nearby, near me, near here, "
    "around here, nearest, closest, best, top, good, popular, famous, recommended, "
    "的, 店, 附近, 周边, 最近, 一家, 一个, 找, 推荐, 热门, 好吃, 必吃, 必去, 最好, 著名, 排行榜, 榜单, 榜"
)
