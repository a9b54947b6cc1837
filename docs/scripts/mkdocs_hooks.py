"""Convert equations to MathML at build time, and list the slot pages in the navigation."""

import html
import re
from typing import Any

from latex2mathml.converter import convert

from esker.composition.registry import registry
from esker.composition.slots import PRESET

MATH_FENCE = re.compile(r"^```math\n(.*?)^```", re.MULTILINE | re.DOTALL)
INLINE_MATH = re.compile(r'<span class="arithmatex">\\\((.*?)\\\)</span>', re.DOTALL)


def get_section(entries: list[Any], title: str) -> Any:
    return next(entry[title] for entry in entries if isinstance(entry, dict) and title in entry)


def on_config(config: Any) -> None:
    registry.get_entries(PRESET)  # registers the built-in slots
    slot_pages = get_section(get_section(config.nav, "Reference"), "Slots")
    slot_pages += [f"reference/slots/{slot}.md" for slot in registry.slots]


def on_page_markdown(markdown: str, **_: Any) -> str:
    return MATH_FENCE.sub(
        lambda match: f'<div class="equation">{convert(match[1], display="block")}</div>', markdown
    )


def on_page_content(content: str, **_: Any) -> str:
    return INLINE_MATH.sub(lambda match: convert(html.unescape(match[1])), content)
