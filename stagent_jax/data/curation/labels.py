"""What an annotator says of a query, whichever annotator it is."""

import json
from collections.abc import Sequence
from typing import Any, Literal

import pyarrow as pa
import pydantic
from pydantic import Field

from stagent_jax.data.curation.taxonomy import Taxonomy

type Needs = Literal["tools", "no_tool", "missing_tool", "missing_information"]

LABEL_FIELDS = (
    *("intent", "intent_path", "second_intent", "constraints"),
    *("difficulty", "difficulty_parts", "needs", "labelled_by"),
)

_TABLE = pa.schema(
    {"intent": pa.int16(), "second": pa.int16(), "difficulty": pa.int8(), "fields": pa.large_string()}
)


class Constraints(pydantic.BaseModel):
    """Each in the query's own words."""

    range: str | None = None
    time: str | None = None
    transport: str | None = None
    budget: str | None = None


class Annotation(pydantic.BaseModel):
    intent: str
    second_intent: str | None = None
    constraints: Constraints = Constraints()
    needs: Needs
    tool_selection: int = Field(ge=0, le=5)
    chain_depth: int = Field(ge=0, le=5)
    constraint_complexity: int = Field(ge=0, le=5)

    @property
    def parts(self) -> dict[str, int]:
        names = ("tool_selection", "chain_depth", "constraint_complexity")
        return {name: getattr(self, name) for name in names}

    @property
    def difficulty(self) -> int:
        """Halfway between the hardest dimension and their mean, since one hard thing makes a query hard."""
        if self.needs != "tools":
            return 0 if self.needs == "no_tool" else -1
        marks = self.parts.values()
        return max(1, int((max(marks) + sum(marks) / len(marks)) / 2 + 0.5))

    def fields(self, taxonomy: Taxonomy, intent_by: str, rest_by: str) -> dict[str, Any]:
        """As they stand in an output row."""
        return {
            "intent": self.intent,
            "intent_path": "/".join(taxonomy.labels[self.intent].path),
            "second_intent": self.second_intent,
            "constraints": {kind: words for kind, words in vars(self.constraints).items() if words},
            "difficulty": self.difficulty,
            "difficulty_parts": self.parts,
            "needs": self.needs,
            "labelled_by": {"intent": intent_by, "constraints": rest_by, "difficulty": rest_by},
        }


def label_table(labels: Sequence[dict[str, Any]], taxonomy: Taxonomy) -> pa.Table:
    """`Annotation.fields` as JSON, and what the funnel sorts by. Intents are places in `taxonomy.labels`."""
    places = {name: place for place, name in enumerate(taxonomy.labels)}
    columns = {
        "intent": [places[label["intent"]] for label in labels],
        "second": [places.get(label["second_intent"], -1) for label in labels],
        "difficulty": [label["difficulty"] for label in labels],
        "fields": [json.dumps(label, ensure_ascii=False) for label in labels],
    }
    return pa.table(columns, _TABLE)
