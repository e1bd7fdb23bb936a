"""A card's tables, as a Markdown renderer reads them."""

from markdown_it import MarkdownIt

MARKDOWN = MarkdownIt("commonmark").enable("table")


def tables_in(markdown):
    """Each is a list of rows of texts, with the head first."""
    tables, inside = [], False
    for token in MARKDOWN.parse(markdown):
        inside = (inside or token.type == "table_open") and token.type != "table_close"
        if token.type == "table_open":
            tables.append([])
        elif token.type == "tr_open":
            tables[-1].append([])
        elif inside and token.type == "inline":
            tables[-1][-1].append("".join(child.content for child in token.children))
    return tables
