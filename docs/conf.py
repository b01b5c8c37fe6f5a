"""How `make docs` has Sphinx build the manual as a site. The pages stay plain Markdown."""

import re

from pygments.lexers.shell import BashLexer

project = html_title = "litequeue"
extensions = ["myst_parser", "sphinxcontrib.mermaid"]
html_theme = "furo"
html_show_copyright = html_copy_source = False

# The site is built from the project's root, so that pages can link to the files there.
root_doc = "docs/index"
include_patterns = ["*.md", "docs/**", "examples/README.md", "benchmarks/results/README.md"]
suppress_warnings = ["toc.not_included"]

myst_heading_anchors = 3
myst_fence_as_directive = ["mermaid"]


def add_sidebar(app, page, source):
    """Makes the sidebar from the lists of index.md."""
    if page == root_doc:
        for section in source[0].split("\n## ")[1:]:
            caption = section.partition("\n")[0]
            links = re.findall(r"^- \[(.+?)\]\((.+?)\)", section, re.MULTILINE)
            entries = "".join(f"{title} <{path}>\n" for title, path in links)
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}```\n"


def setup(app):
    app.add_lexer("crontab", BashLexer)
    app.connect("source-read", add_sidebar)
