"""Checks a .pt2 file before PyTorch opens it, so that nothing in it runs as code.

PyTorch evaluates the file's shape expressions and guards, pastes its names into Python source, looks its operators up
among all that `torch` can reach, imports the modules that its input structures name, unpickles its objects and loads
its compiled libraries. Each of those is held against what a genuine export writes.
"""

from __future__ import annotations

import ast
import json
import re
import zipfile
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch.utils import _pytree

from ...protocol import Failure

# Text that can neither end a string literal nor call or index anything, wherever it is pasted.
_PLAIN = r"""[^'"\\()\[\]{};#\x00-\x1f]*"""
_SYMBOL = re.compile(r"[a-z]{1,3}\d+|(int_)?oo|zoo|nan|true|false")
_SHAPE_FUNCTIONS = re.compile(
    r"Integer|Rational|Add|Mul|Pow|Abs|Max|Min|floor|ceiling|And|Or|Not|Eq|Ne|Equality|Unequality|Piecewise"
    r"|(Strict)?(Greater|Less)Than|ExprCondPair|(Floor|Clean|Ceil|FloatTrue|IntTrue)Div|(Python)?Mod|ModularIndexing"
    r"|Where|(Ceil|Floor|Trunc|Round)ToInt|(Trunc)?ToFloat|RoundDecimal|[LR]Shift|PowByNatural|FloatPow|Identity"
    r"|IsNonOverlappingAndDenseIndicator|OpaqueUnaryFn_[a-z2]+|BitwiseFn_bitwise_[a-z]+"
)
_GUARD_FUNCTIONS = re.compile(
    r"abs|max|min|round|int|float|math\.[a-z]\w*|torch\._?sym_[a-z]+|IsNonOverlappingAndDenseIndicator"
    r"|cast_symbool_to_symint_guardless|L\[.*\.(size|stride|storage_offset)"
)
_ARITHMETIC = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Tuple, ast.List, ast.keyword)
_PYTHON_OPERATORS = re.compile(
    r"_operator\.(getitem|add|sub|mul|truediv|floordiv|mod|pow|neg|pos|abs|eq|ne|[lg][te]|and_|or_|not_|[lr]shift)"
    r"|math\.(ceil|floor|trunc)|torch\._?sym_[a-z]+"
    r"|torch\._functorch\.predispatch\.(_(add|remove)_batch_dim|_(vmap|jvp)_(in|de)crement_nesting"
    r"|lazy_load_decompositions|_(make|unpack)_dual|_unwrap_for_grad|_(enter|exit)_dual_level)"
    r"|torch\.ops\.higher_order\.(cond|while_loop(_stack_output)?|map_impl|(associative_)?scan|flex_attention|out_dtype"
    r"|wrap_with_(autocast|set_grad_enabled)|auto_functionalized(_v2)?|with_effects|invoke_subgraph|hints_wrapper)"
)
# The libraries of operators that only compute, but for the two that open files.
_LIBRARIES = ("aten", "prims", "quantized", "_quantized", "quantized_decomposed", "onednn", "mkldnn", "mkl")
_OPEN_FILES = ("from_file", "save")
_NODES = ("graph_module", "graph", "nodes")


def _refusal(label: str, what: str) -> Failure:
    return Failure(
        f"{label} holds {what}. That could run code, which is never loaded from a file. "
        "If you trust it, load it yourself, and pass the module."
    )


def _is_plain(text: str) -> bool:
    return bool(re.fullmatch(_PLAIN, text))


def _operands_are(allowed: Any, node: ast.AST) -> bool:
    return all(allowed(child) for child in ast.iter_child_nodes(node) if isinstance(child, (ast.expr, ast.keyword)))


def _is_shape(node: ast.AST) -> bool:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        arguments: list[ast.AST] = [*node.args, *node.keywords]
        # SymPy's other functions would evaluate a string.
        if node.func.id in ("Symbol", "Float") and arguments and isinstance(arguments[0], ast.Constant):
            is_word = re.fullmatch(r"\w+|[-+.\de]+", str(arguments[0].value))
            return bool(is_word) and all(map(_is_shape, arguments[1:]))
        return bool(_SHAPE_FUNCTIONS.fullmatch(node.func.id)) and all(map(_is_shape, arguments))
    if isinstance(node, ast.Name):
        return bool(_SYMBOL.fullmatch(node.id))
    if isinstance(node, ast.Constant):
        return isinstance(node.value, (int, float))
    return isinstance(node, _ARITHMETIC) and _operands_are(_is_shape, node)


def _is_guard(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        is_known = bool(_GUARD_FUNCTIONS.fullmatch(name := ast.unparse(node.func)))
        return is_known and all(map(_is_guard, [*node.args, *node.keywords, *[node.func] * name.startswith("L[")]))
    if isinstance(node, ast.Attribute):
        return not node.attr.startswith("_") and _is_guard(node.value)
    if isinstance(node, ast.Name):
        return node.id in ("L", "math", "inf")
    if isinstance(node, ast.Constant):
        return _is_plain(str(node.value))
    return isinstance(node, (*_ARITHMETIC, ast.Subscript)) and _operands_are(_is_guard, node)


def _is_expression(text: str, allowed: Any) -> bool:
    # With these, the text could mean something else where PyTorch pastes it than it does by itself.
    if re.search(r'["\\#\x00-\x1f]', text):
        return False
    try:
        return bool(allowed(ast.parse(text, mode="eval").body))
    except SyntaxError:
        return False


def _is_operator(target: str, libraries: Collection[str]) -> bool:
    named = re.fullmatch(r"torch\.ops\.(\w+)\.(\w+)\.(\w+)", target)
    if not named:
        return bool(_PYTHON_OPERATORS.fullmatch(target))
    library, name, overload = named.groups()
    if library not in libraries or name in _OPEN_FILES:
        return False
    found = getattr(getattr(getattr(torch.ops, library), name, None), overload, None)
    # PyTorch has its own message for one that this version lacks.
    return found is None or isinstance(found, torch._ops.OpOverload)


def _strings(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each string in a JSON value, with the keys that lead to it."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item, path)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _strings(item, (*path, key))


def _is_structure(text: str, is_input: bool) -> bool:
    """A pytree's contexts are JSON in turn. They may name a module to import, and those of inputs become source."""
    found = list(_strings(json.loads(text)))
    for path, context in list(found):
        if path[-1:] == ("context",) and context.lstrip().startswith(("[", "{", '"')):
            found.remove((path, context))
            found += _strings(json.loads(context))
    imports = any(path[-1:] in (("fqn",), ("default_factory_module",)) and name != "builtins" for path, name in found)
    return not imports and (not is_input or all(_is_plain(each) for _, each in found))


def _fault(path: tuple[str, ...], text: str, libraries: Collection[str]) -> str | None:
    """What this string of a program is, if it is not allowed."""
    key = path[-1]
    if key == "expr_str":
        return None if _is_expression(text, _is_shape) else "the shape expression"
    if key == "guards_code":
        return None if _is_expression(text, _is_guard) else "the guard"
    if key in ("target", "as_operator"):
        return None if _is_operator(text, libraries) else "an operator that is not PyTorch's or in `extensions`,"
    if key in ("in_spec", "out_spec"):
        return None if _is_structure(text, key == "in_spec") else "the structure of inputs or outputs"
    if key in ("name", "as_name", "forward_arg_names"):
        return None if re.fullmatch(r"\w*", text) else "the name"
    # Metadata is only kept, and an operator's strings are quoted properly.
    in_node = path[:3] == _NODES and (key in ("as_string", "as_strings") or path[-2] == "metadata")
    if in_node or path[:-1] == ("graph_module", "metadata"):
        return None
    return None if _is_plain(text) and not re.search(r"(^|\.)__\w+__(\.|$)", text) else "the text"


def _documents(path: str) -> Iterator[tuple[str, bytes | None]]:
    """Each part's name, and its content if it is JSON that PyTorch reads.

    Two readers may see different parts in one archive, so each format is read with the one that PyTorch uses for it.
    """
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            yield name, archive.read(name) if name == "serialized_exported_program.json" else None
    try:
        reader = torch._C.PyTorchFileReader(path)
    except RuntimeError:
        # The format of torch 2.7 and before.
        return
    for name in reader.get_all_records():
        is_read = name.startswith("models/") or name.endswith("constants_config.json")
        yield name, reader.get_record(name) if is_read else None


def check(path: str, label: str, extension_libraries: Collection[str]) -> None:
    if torch.__version__ < "2.6":
        raise Failure(f"torch {torch.__version__} cannot open a .pt2 file safely. Upgrade it, or pass the module.")
    libraries = {*_LIBRARIES, *extension_libraries}
    for name, content in _documents(path):
        # PyTorch's reader ignores case.
        if re.search("custom_obj_|opaque_obj_|aotinductor/", name, re.IGNORECASE):
            raise _refusal(label, "pickled objects or compiled code")
        for keys, text in _strings(json.loads(content or "{}")):
            if name.startswith("data/"):
                if keys[-1] == "path_name" and not text.startswith("tensor_"):
                    raise _refusal(label, "pickled objects")
            elif fault := _fault(keys, text, libraries):
                raise _refusal(label, f"{fault} {text[:120]!r}")


def check_sample_inputs(program: Any, label: str) -> None:
    """The keys of their dictionaries become part of the guards' source, once the program is made a module."""
    for path, _ in _pytree.tree_leaves_with_path(program.example_inputs):
        if not re.fullmatch(rf"(\[\d+\]|\['{_PLAIN}'\]|\.\w+)*", keys := _pytree.keystr(path)):
            raise _refusal(label, f"a sample input at {keys[:120]!r}")
