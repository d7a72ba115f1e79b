"""How names are compared, and how quantities are spelled in results."""

import re
import unicodedata

SEPARATOR = " | "

_CONTROLS = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff]")


def fold(text: str) -> str:
    """Drops case, accents and extra spaces."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    return " ".join("".join(c for c in letters if not unicodedata.combining(c)).split())


def clean(text: str) -> str:
    """A text from a user's file, without control characters, colour codes or extra spaces."""
    return " ".join(_CONTROLS.sub("", text).split())


def stems(text: str) -> tuple[str, ...]:
    """The words of `text`, cut so that an English plural equals its singular: "Cafés" and "cafe"."""
    words = re.findall(r"[^\W_]+", fold(text))
    return tuple(re.sub(r"(?<=\w\w)(ies|ie|y|s?es|s?e|s+)$", "", word) for word in words)


def line(*fields: object) -> str:
    """One entry of a result. No field can add a field or a line, whatever text the data holds."""
    return SEPARATOR.join(" ".join(str(field).replace("|", "/").split()) for field in fields)


def distance(metres: float) -> str:
    tens = round(metres / 10)
    return f"{tens * 10} m" if tens < 1000 else f"{metres / 1000:.1f} km"


def whole_minutes(seconds: float) -> int:
    return max(1, round(seconds / 60))


def duration(seconds: float) -> str:
    hours, minutes = divmod(whole_minutes(seconds), 60)
    return " ".join([f"{hours} h"] * bool(hours) + [f"{minutes} min"] * bool(minutes))


def temperature(celsius: int) -> str:
    return f"{celsius}°C"
