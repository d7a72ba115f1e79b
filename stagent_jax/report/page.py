"""Renders a jinja2 template that extends `base.html` into one file, with its styles and scripts inside."""

import base64
import functools
import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from stagent_jax.files.writing import write_whole
from stagent_jax.report.unscored import percent, unscored_name

TEMPLATES = Path(__file__).with_name("templates")


def write_page(
    path: Path,
    template: Path,
    /,
    *,
    styles: Iterable[Path] = (),
    scripts: Iterable[Path] = (),
    extension: str = "",
    **values: Any,
) -> None:
    """Replaces `path`, atomically, with the template's page. Every value is escaped.

    The page's content security policy admits `style.css`, these `styles` and `scripts`, and `data:` images.
    It admits no `style` attribute, so draw sizes with SVG's attributes or with `<meter>`.
    `extension` is a user's JavaScript. It runs first, in a script of its own, so its errors spare the rest.
    """
    style, script = _joined([TEMPLATES / "style.css", *styles]), _joined(scripts)
    extension = Markup(re.sub("<(?=/?script|!--)", r"\\x3C", extension, flags=re.IGNORECASE))
    policy = (
        f"default-src 'none'; style-src {_source(style)}; script-src {_source(script)} {_source(extension)}; "
        "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    page = _environment(template.parent).get_template(template.name)
    write_whole(path, page.generate(values, policy=policy, style=style, script=script, extension=extension))


def number(value: Any) -> str:
    """Formats a number for a table. Templates have it as a filter."""
    if not isinstance(value, int | float):
        return "–" if value is None else str(value)
    if isinstance(value, int) or abs(value) >= 100:
        return f"{value:,.0f}"
    if 0 < abs(value) < 0.01:
        return f"{value:.4f}" if abs(value) >= 0.001 else f"{value:.1e}"
    return f"{value:.3f}"


@functools.cache
def _environment(folder: Path) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([folder, TEMPLATES]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "percent": percent}
    environment.globals["unscored_name"] = unscored_name
    return environment


def _joined(files: Iterable[Path]) -> Markup:
    return Markup("\n".join(file.read_text("utf-8") for file in files))


def _source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
