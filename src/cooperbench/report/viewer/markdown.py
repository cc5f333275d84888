"""Markdown as a tree of a few tags, which the page builds without parsing any markup.

Agents write code into their prose unquoted, so the signs that code uses stay as they were typed:
`__init__`, `src/*.py`, `\\.` and `&amp;`. HTML is text, and no image is loaded.
"""

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode

_DEEPEST = 30

Node = str | list["Node | dict[str, str]"]  # a text, or [tag, attributes, *children]


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.startswith(("https://", "http://"))


_PARSER = _Parser("js-default", {"maxNesting": _DEEPEST}).disable(
    ["image", "escape", "entity", "reference", "lheading", "strikethrough"]
)


def markdown_tree(text: str) -> Node:
    tokens = _PARSER.parse(text)
    if _loses_text(tokens, text):
        return ["pre", {}, text]
    return ["div", {}, *_children(SyntaxTreeNode(tokens))]


def _loses_text(tokens: list[Token], text: str) -> bool:
    """Markdown drops what is nested too deep, and a row's cells beyond the table's heading."""
    inline = [child for token in tokens for child in token.children or []]
    if any(token.level >= _DEEPEST - 1 for token in tokens + inline):
        return True
    kept = "".join(token.content + token.info for token in tokens)
    return sum(map(str.isalpha, kept)) < sum(map(str.isalpha, text))


def _children(parent: SyntaxTreeNode) -> list[Node]:
    return [part for child in parent.children for part in _nodes(child)]


def _nodes(node: SyntaxTreeNode) -> list[Node]:
    match node.type:
        case "text":
            return [node.content]
        case "softbreak" | "hardbreak":
            return [["br", {}], "\n"]
        case "code_inline":
            return [["code", {}, node.content]]
        case "fence" | "code_block":
            return [["pre", {}, node.content]]
        case "inline":
            return _children(node)
        case "link" if not node.attrs["href"]:
            return ["[", *_children(node), "]()"]
        case "em" | "strong" if not _is_emphasis(node):
            return [node.markup, *_children(node), node.markup]
    tag = "h4" if node.type == "heading" else node.tag
    attributes: dict[str, str] = {}
    if node.type == "link":
        address = str(node.attrs["href"])
        attributes = {"href": address, "title": address, "rel": "noreferrer", "target": "_blank"}
    elif "start" in node.attrs:
        attributes = {"start": str(node.attrs["start"])}
    return [[tag, attributes, *_children(node)]]


def _is_emphasis(node: SyntaxTreeNode) -> bool:
    """Only stars that begin a word are. Others belong to a name, a pattern or a product."""
    before = node.previous_sibling
    previous = before.content[-1:] if before and before.type == "text" else ""
    return node.markup.startswith("*") and previous in ("", " ", "(", '"')
