"""Run as a program, with a module and its tests: prints which small changes to it go unnoticed.

`MODULE:NAME` changes only that definition, and whatever of its module it uses.
A comment `# Harmless mutant: REASON` in the module lets one mutant of the statement below it
survive. ONLY_MUTANTS, a regular expression in the environment, selects some by their description.
"""

import ast
import copy
import importlib
import json
import os
import re
import signal
import sys
from collections import Counter
from pathlib import Path
from types import ModuleType

import pytest

from cell.inspection.judgement import Verdict
from cell.records.outbox import DeliveryState

_OPERATORS = {
    ast.Lt: [ast.LtE, ast.GtE],
    ast.LtE: [ast.Lt, ast.Gt],
    ast.Gt: [ast.GtE, ast.LtE],
    ast.GtE: [ast.Gt, ast.Lt],
    ast.Eq: [ast.NotEq],
    ast.NotEq: [ast.Eq],
    ast.Is: [ast.IsNot],
    ast.IsNot: [ast.Is],
    ast.In: [ast.NotIn],
    ast.NotIn: [ast.In],
    ast.And: [ast.Or],
    ast.Or: [ast.And],
    ast.BitOr: [ast.BitAnd],
    ast.BitAnd: [ast.BitOr],
    ast.Add: [ast.Sub],
    ast.Sub: [ast.Add],
    ast.Mult: [ast.Add],
}
_NAMES = {"min": "max", "max": "min", "any": "all", "all": "any"}
_BEST_AND_OTHER = {
    Verdict.__name__: (Verdict.OK.name, Verdict.REVIEW.name),
    DeliveryState.__name__: (DeliveryState.DELIVERED.name, DeliveryState.PENDING.name),
}
_SQL = {
    " = ": " != ",
    " != ": " = ",
    " > ": " >= ",
    " AND ": " OR ",
    "min(": "max(",
    "max(": "min(",
}
_SQL |= {" + 1": " + 0", "ORDER BY sequence": "ORDER BY -sequence", "IS NULL": "IS NOT NULL"}
_IS_SQL = re.compile(r"\b(SELECT|UPDATE|WHERE|ORDER BY|FILTER)\b|= \?")
_NOT_LOGIC = {"annotation", "returns", "decorator_list", "pattern"}
_PROJECT = ("cell.", "tests.")
_MARKER = "# Harmless mutant: "


def changed(node, **fields):
    node = copy.copy(node)
    vars(node).update(fields)
    return node


def without_each(items):
    return [items[:index] + items[index + 1 :] for index in range(len(items))]


def variants(node):
    match node:
        case ast.Compare(ops=[operator]):
            return [changed(node, ops=[other()]) for other in _OPERATORS[type(operator)]]
        case ast.BoolOp():
            fewer = [changed(node, values=v) if v[1:] else v[0] for v in without_each(node.values)]
            return [changed(node, op=_OPERATORS[type(node.op)][0]()), *fewer]
        case ast.BinOp():
            return [changed(node, op=other()) for other in _OPERATORS.get(type(node.op), ())]
        case ast.UnaryOp(op=ast.Not()):
            return [node.operand]
        case ast.If() | ast.IfExp():
            return [changed(node, test=ast.Constant(value)) for value in (True, False)]
        case ast.Set() if node.elts[1:]:
            return [changed(node, elts=elements) for elements in without_each(node.elts)]
        case ast.Name(id=name) if name in _NAMES:
            return [changed(node, id=_NAMES[name])]
        case ast.Attribute(value=ast.Name(id=enum), attr=member) if enum in _BEST_AND_OTHER:
            best, other = _BEST_AND_OTHER[enum]
            return [changed(node, attr=other if member == best else best)]
        case ast.Constant(value=bool(value)):
            return [ast.Constant(not value)]
        case ast.Constant(value=int(value) | float(value)):
            return [ast.Constant(value + 1)]
        case ast.Constant(value=str(text)) if _IS_SQL.search(text):
            return [
                ast.Constant(text[: found.start()] + new + text[found.end() :])
                for old, new in _SQL.items()
                for found in re.finditer(re.escape(old), text)
            ]
        case ast.Expr(value=ast.Call() | ast.Await()) | ast.AugAssign() | ast.Raise():
            return [ast.Pass()]
        case ast.Assign(targets=[ast.Attribute()]):
            return [ast.Pass()]
    return []


def mutants_of(node, where="module", line=0):
    """Each one's statement's line and description, and the node as it then is.

    Docstrings and logging are left alone.
    """
    if isinstance(node, ast.Expr) and re.match(r"""log\.|['"]""", ast.unparse(node)):
        return
    where = node.name if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) else where
    line = node.lineno if isinstance(node, ast.stmt) else line
    for variant in variants(node):
        before, after = (ast.unparse(each).partition("\n")[0] for each in (node, variant))
        yield (line, f"{where}: {before} → {after}"), variant
    for field, value in ast.iter_fields(node):
        if isinstance(value, ast.AST) and field not in _NOT_LOGIC:
            for name, mutant in mutants_of(value, where, line):
                yield name, changed(node, **{field: mutant})
        elif isinstance(value, list) and field not in _NOT_LOGIC:
            for index, child in enumerate(value):
                is_node = isinstance(child, ast.AST)
                for name, mutant in mutants_of(child, where, line) if is_node else ():
                    children = [*value[:index], mutant, *value[index + 1 :]]
                    yield name, changed(node, **{field: children})


def lines_of(tree, name):
    """Those of a top-level definition and of all that it uses there. With no name, every line."""
    statements, wanted, lines = {}, [name], set()
    for statement in tree.body:
        names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
        stored = [node.id for node in names if isinstance(node.ctx, ast.Store)]
        for each in [statement.name] if hasattr(statement, "name") else stored:
            statements[each] = range(statement.lineno, statement.end_lineno + 1), names
    if not name:
        return set(range(1, tree.body[-1].end_lineno + 1))
    assert name in statements, f"{name} is not defined in its module"
    while wanted:
        span, names = statements.pop(wanted.pop(), ((), ()))
        lines.update(span)
        wanted += [node.id for node in names]
    return lines


def marked_lines(source):
    lines = enumerate(source.splitlines(), 1)
    return {number + 1 for number, text in lines if text.lstrip().startswith(_MARKER)}


def unexplained(survivors, marked):
    """Each marker must account for exactly one survivor."""
    counts = Counter(line for line, _ in survivors)
    harmless = {line for line in marked if counts[line] == 1}
    idle = [f"line {line}: the marker excuses no mutant" for line in marked if not counts[line]]
    return [f"line {line}, {said}" for line, said in survivors if line not in harmless] + idle


def install(name, tree):
    """Modules are listed in the order that their imports ended, so all its users come after it."""
    path, loaded = sys.modules[name].__file__, list(sys.modules)
    for stale in [each for each in loaded[loaded.index(name) :] if each.startswith(_PROJECT)]:
        if not hasattr(sys.modules[stale], "__path__"):
            package, _, last = stale.rpartition(".")
            vars(sys.modules[package]).pop(last, None)
            del sys.modules[stale]
    sys.modules[name] = module = ModuleType(name)
    exec(compile(ast.unparse(ast.fix_missing_locations(tree)), path, "exec"), vars(module))


def passes(name, tree, tests, cpu_s):
    """A mutant that spins or hangs does not."""
    if (pid := os.fork()) == 0:
        try:
            signal.setitimer(signal.ITIMER_PROF, cpu_s)
            signal.alarm(int(30 * cpu_s))
            for stream in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            install(name, tree)
            os._exit(pytest.main([*tests, "-x", "--tb=no", "-p", "no:cacheprovider"]))
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1] == 0


def main(target, *tests):
    name, _, definition = target.partition(":")
    for module in ("cell.configuration.settings", "drivers.sim.cell", name):
        importlib.import_module(module)
    pytest.main([*tests, "--collect-only", "-qqq", "-p", "no:cacheprovider"])
    tree = ast.parse(source := Path(sys.modules[name].__file__).read_text())
    assert passes(name, tree, tests, 600), "the tests fail without any mutation"
    cpu_s = 1 + 3 * (os.times().children_user + os.times().children_system)
    only = os.environ.get("ONLY_MUTANTS", "")
    lines = lines_of(tree, definition)
    mutants = [
        ((line, said), mutant)
        for (line, said), mutant in mutants_of(tree)
        if line in lines and re.search(only, said)
    ]
    survivors = [which for which, mutant in mutants if passes(name, mutant, tests, cpu_s)]
    problems = unexplained(survivors, marked_lines(source) & lines)
    print(json.dumps({"mutants": len(mutants), "survivors": len(survivors), "problems": problems}))


if __name__ == "__main__":
    main(*sys.argv[1:])
