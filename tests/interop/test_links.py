"""The relative links of every Markdown file lead somewhere, and the manual's index is complete."""

import os
import re
from collections import Counter
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from support.command import REPO

CODE_BLOCK = re.compile(r"^ *```.*?^ *```$", re.DOTALL | re.MULTILINE)
CODE_SPAN = re.compile(r"`[^`\n]*`")
HEADING = re.compile(r"^#{1,6} +(.+)$", re.MULTILINE)
LINK = re.compile(r"\]\(([^)\s]+)\)")


def pages_under(root):
    """The Markdown files under a folder, without those of builds and of hidden folders."""
    pages = []
    for folder, folders, files in os.walk(root):
        folders[:] = [
            name
            for name in folders
            if name not in ("target", "node_modules") and not name.startswith(".")
        ]
        pages += [Path(folder, name) for name in files if name.endswith(".md")]
    return sorted(pages)


def prose_of(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


@cache
def anchors_of(page):
    """The anchors that GitHub gives to a page's headings. It numbers those that repeat."""
    anchors = set()
    seen = Counter()
    for heading in HEADING.findall(prose_of(page)):
        words = re.sub(r"[^\w\- ]", "", LINK.sub("", heading).strip().lower())
        anchor = words.replace(" ", "-")
        anchors.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
        seen[anchor] += 1
    return anchors


def links_of(page):
    """Yields the text, the file and the anchor of each relative link in a page."""
    for link in LINK.findall(CODE_SPAN.sub("", prose_of(page))):
        parts = urlsplit(link)
        if not parts.scheme:
            file = page.parent / unquote(parts.path) if parts.path else page
            yield link, file.resolve(), parts.fragment


def leads_somewhere(file, anchor):
    if anchor:
        return file.is_file() and anchor in anchors_of(file)
    return file.exists()


def broken_links(page):
    return [link for link, file, anchor in links_of(page) if not leads_somewhere(file, anchor)]


def test_every_relative_link_leads_to_a_file_and_a_heading():
    pages = pages_under(REPO)
    assert REPO / "README.md" in pages

    broken = [f"{page.relative_to(REPO)}: {link}" for page in pages for link in broken_links(page)]
    assert not broken, "\n".join(broken)


def test_the_index_names_every_page():
    index = REPO / "docs/README.md"
    named = {file for _, file, _ in links_of(index)}
    assert set(pages_under(REPO / "docs")) - named == {index}


def test_a_missing_file_or_heading_is_found(tmp_path):
    (tmp_path / "other.md").write_text("# Fed with `--flag`, twice\n## Same\n## Same\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Top\n"
        "[a](#top) [b](other.md#fed-with---flag-twice) [`c`](other.md#same-1)\n"
        "[d](https://example.invalid/page) `[e](in-a-span.md)`\n"
        "```sh\n# Comment\n[f](in-a-block.md)\n```\n"
        "[g](gone.md) [h](gone.md#top) [i](other.md#same-2) [j](#comment)\n"
    )
    assert broken_links(page) == ["gone.md", "gone.md#top", "other.md#same-2", "#comment"]
