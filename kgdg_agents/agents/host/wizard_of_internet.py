"""Puts the knowledge of ParlAI's stock `wizard_of_internet` into the shape of our own fields."""

from collections.abc import Mapping
from typing import Any

from kgdg_agents.agents.host.converted import restored_texts

PAGES = "__retrieved-docs__"
SELECTED = "__selected-sentences__"
_NO_PAGES = "__noretrieved-docs__"


def knowledge(message: Mapping[str, Any]) -> list[dict[str, str]]:
    """A piece for each line of each page, since wizards marked whole lines."""
    pages = restored_texts(message[PAGES])

    def for_each_page(field: str) -> list[str]:
        given = restored_texts(message.get(field))
        return given if len(given) == len(pages) else [""] * len(pages)

    titles, urls = map(for_each_page, ("__retrieved-docs-titles__", "__retrieved-docs-urls__"))
    return [
        {"text": line, "title": title, "source": url}
        for page, title, url in zip(pages, titles, urls, strict=True)
        if page != _NO_PAGES
        for line in page.split("\n")
    ]


def gold(message: Mapping[str, Any]) -> list[dict[str, str]]:
    return [{"text": line} for line in restored_texts(message[SELECTED])]
