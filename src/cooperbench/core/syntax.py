"""Source files as syntax trees, by tree-sitter: Python, Go, TypeScript and Rust."""

import functools
import importlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from tree_sitter import Language, Node, Parser

Place = Literal["import", "docstring", "signature", "body"]

# By suffix: the grammar's package, and its function.
_TYPESCRIPT = ("tree_sitter_typescript", "language_typescript")
_TSX = ("tree_sitter_typescript", "language_tsx")  # JavaScript is part of it
_GRAMMARS = {
    **dict.fromkeys((".py", ".pyi"), ("tree_sitter_python", "language")),
    ".go": ("tree_sitter_go", "language"),
    ".rs": ("tree_sitter_rust", "language"),
    **dict.fromkeys((".ts", ".mts", ".cts"), _TYPESCRIPT),
    **dict.fromkeys((".tsx", ".js", ".jsx", ".mjs", ".cjs"), _TSX),
}

# The four grammars' names for their nodes. No name means two things.
_IMPORTS = {
    *("import_statement", "import_from_statement", "future_import_statement"),
    *("import_declaration", "use_declaration", "extern_crate_declaration"),
}
_FUNCTIONS = {
    *("function_definition", "function_declaration", "generator_function_declaration"),
    *("method_declaration", "method_definition", "function_signature", "method_signature"),
    *("function_item", "function_signature_item", "method_elem"),
}
_FUNCTION_VALUES = {"arrow_function", "function_expression"}
_TYPES = {
    *("class_definition", "class_declaration", "abstract_class_declaration"),
    *("interface_declaration", "type_alias_declaration", "enum_declaration", "type_spec"),
    *("struct_item", "enum_item", "trait_item", "impl_item", "mod_item"),
}
_DECORATORS = {"decorator", "attribute_item"}
_COMMENTS = {"comment", "line_comment", "block_comment"}
_DOC_OPENINGS = (b"/**", b"///", b"//!")
_GO_DOCUMENTED = {"function_declaration", "method_declaration", "type_declaration"}


@dataclass(frozen=True)
class Definition:
    name: str
    is_function: bool  # or else a class or another type


@dataclass(frozen=True)
class Location:
    place: Place
    within: tuple[Definition, ...]  # outermost first


@functools.cache
def _language(package: str, function: str) -> Language:
    return Language(getattr(importlib.import_module(package), function)())


def can_parse(path: str) -> bool:
    return PurePosixPath(path).suffix in _GRAMMARS


@functools.lru_cache(maxsize=128)
def parse(path: str, source: bytes) -> Node:
    """The root of a file's tree. `can_parse(path)` must hold. Bad syntax becomes ERROR nodes."""
    return Parser(_language(*_GRAMMARS[PurePosixPath(path).suffix])).parse(source).root_node


def is_valid(path: str, source: bytes) -> bool:
    """False if a file's grammar finds an error. Python's misses most wrong indentation."""
    return not (can_parse(path) and parse(path, source).has_error)


def locate(path: str, source: bytes, row: int, column: int) -> Location | None:
    """Where a character lies; both count from 0. None where the source around it does not parse."""
    node = parse(path, source).descendant_for_point_range((row, column), (row, column + 1))
    ancestry = list(_ancestry(node))
    if not ancestry or any(each.is_error for each in ancestry):
        return None
    # A decorator or a documenting comment stands beside its definition, and not inside it.
    decorated = (each for each in ancestry if _is_preamble(each))
    owners = [*reversed(ancestry), *map(_past_decorators, decorated)]
    definitions = filter(None, map(_definition, filter(None, owners)))
    return Location(_place(ancestry, (row, column)), tuple(definitions))


def _ancestry(node: Node | None) -> Iterator[Node]:
    while node:
        yield node
        node = node.parent


def _is_preamble(node: Node) -> bool:
    return node.type in _DECORATORS or (node.type in _COMMENTS and _is_docstring(node))


def _past_decorators(node: Node | None) -> Node | None:
    while node and node.type in _DECORATORS | _COMMENTS:
        node = node.next_named_sibling
    return node


def _place(ancestry: list[Node], point: tuple[int, int]) -> Place:
    for node in ancestry:
        if node.type in _IMPORTS or _is_reexport(node):
            return "import"
        if _is_docstring(node):
            return "docstring"
        if node.type in _DECORATORS:
            return "signature"
        if _definition(node):
            body = _body(node)
            if not body:
                return "signature"
            # Python's block begins with its first statement, so the colon ends the signature.
            colon = next((child for child in node.children if child.type == ":"), None)
            first_row = (colon or body).start_point.row
            return "signature" if point[0] <= first_row else "body"
    return "body"


def _body(node: Node) -> Node | None:
    parts = (node.child_by_field_name(name) for name in ("body", "value"))
    body = next(filter(None, parts), None)
    return body or (node.child_by_field_name("type") if node.type == "type_spec" else None)


def _definition(node: Node) -> Definition | None:
    name = None
    if node.type in _FUNCTIONS | _TYPES:
        name = node.child_by_field_name("type" if node.type == "impl_item" else "name")
    elif node.type in _FUNCTION_VALUES and node.parent:
        name = node.parent.child_by_field_name("name")  # `const name = () => …`
    if not (name and name.text):
        return None
    return Definition(name.text.decode(errors="replace"), node.type not in _TYPES)


def _is_reexport(node: Node) -> bool:
    return node.type == "export_statement" and bool(node.child_by_field_name("source"))


def _is_docstring(node: Node) -> bool:
    if node.type in _COMMENTS:
        following = node.next_named_sibling
        while following and following.type in _COMMENTS:
            following = following.next_named_sibling
        # Go has no mark for documentation: it is the comment above a declaration.
        documents = bool(following and following.type in _GO_DOCUMENTED)
        return documents or (node.text or b"").startswith(_DOC_OPENINGS)
    # In Python, a string that stands alone as a statement.
    statement = node.parent
    alone = bool(
        statement and statement.type == "expression_statement" and statement.child_count == 1
    )
    return alone and node.type == "string" and node.children[0].type == "string_start"
