"""Finds a function's syntax."""

import ast
import functools
import linecache
import types

Definition = ast.FunctionDef | ast.Lambda


@functools.lru_cache(4096)
def definition_of(code: types.CodeType, filename: str) -> Definition | None:
    """None if there is no source, as at a plain prompt. A notebook's cells are in `linecache`."""
    linecache.checkcache(filename)
    found = [
        node
        for node in _definitions("".join(linecache.getlines(filename)))
        if getattr(node, "name", "<lambda>") == code.co_name and _first_line(node) == code.co_firstlineno
    ]
    if len(found) > 1:  # lambdas on one line: the innermost that holds all of the code
        spans = [(x[0], x[2]) for x in code.co_positions() if x[0] and x[2] is not None and x[3]]
        found = [node for node in found if all(_holds(node, span) for span in spans)]
    return max(found, key=lambda node: node.col_offset, default=None)


@functools.lru_cache(4096)
def is_generator(node: ast.AST) -> bool:
    inner = (x for x in ast.iter_child_nodes(node) if not isinstance(x, Definition))
    return any(isinstance(x, ast.Yield | ast.YieldFrom) or is_generator(x) for x in inner)


@functools.lru_cache(4096)
def names_bound_in(node: ast.AST) -> frozenset[str]:
    """By assignments in its own scope."""
    if isinstance(node, ast.Name):
        return frozenset([node.id] if isinstance(node.ctx, ast.Store) else [])
    inner = (x for x in ast.iter_child_nodes(node) if not isinstance(x, Definition | ast.comprehension))
    return frozenset().union(*map(names_bound_in, inner))


@functools.lru_cache(32)
def _definitions(text: str) -> list[Definition]:
    try:
        return [node for node in ast.walk(ast.parse(text)) if isinstance(node, Definition)]
    except SyntaxError:  # the file has been edited since
        return []


def _first_line(node: Definition) -> int:
    return min(x.lineno for x in (node, *getattr(node, "decorator_list", ())))


def _holds(node: Definition, span: tuple[int, int]) -> bool:
    first = node.body if isinstance(node, ast.Lambda) else node
    return (first.lineno, first.col_offset) <= span <= (node.end_lineno or 0, node.end_col_offset or 0)
