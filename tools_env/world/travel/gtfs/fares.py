"""The fares of a GTFS feed's fare_attributes.txt and fare_rules.txt."""

import re
from collections import defaultdict
from itertools import product

from tools_env.world.travel.gtfs.files import Feed, Row


class Fares:
    def __init__(self, feed: Feed) -> None:
        prices: dict[str, tuple[float, str]] = {}
        rules: dict[str, list[Row]] = defaultdict(list)

        def add_price(row: Row) -> None:
            if not re.fullmatch(r"\d+\.?\d*|\.\d+", row["price"]):
                raise ValueError(f"`price` is {row['price'][:40]!r}. Give a number such as 12.50.")
            if not re.fullmatch("[A-Za-z]{3}", currency := row["currency_type"]):
                raise ValueError(f"`currency_type` is {currency[:40]!r}. Give a code such as EUR.")
            prices[row["fare_id"]] = float(row["price"]), currency.upper()

        if "fare_attributes.txt" in feed:
            feed.visit("fare_attributes.txt", ["fare_id", "price", "currency_type"], add_price)
        if "fare_rules.txt" in feed:
            feed.visit("fare_rules.txt", ["fare_id"], lambda row: rules[row["fare_id"]].append(row))
            if not rules and len(set(prices.values())) > 1:
                prices.clear()  # The rules are lost, and the cheapest fare is not that of every ride.
        self._by_rule: dict[tuple[str, ...], tuple[float, str]] = {}
        for fare, price in prices.items():
            # Only a feed with no rules at all has fares that hold everywhere.
            for rule in rules.get(fare, []) if rules else [{}]:
                if not rule.get("contains_id"):
                    case = tuple(rule.get(name, "") for name in ("route_id", "origin_id", "destination_id"))
                    self._by_rule[case] = min(price, self._by_rule.get(case, price))

    def cheapest(self, route: str, origin_zone: str, destination_zone: str) -> tuple[float, str] | None:
        """A price and its currency, if any fare holds for this ride."""
        cases = product((route, ""), (origin_zone, ""), (destination_zone, ""))
        return min((self._by_rule[case] for case in cases if case in self._by_rule), default=None)
