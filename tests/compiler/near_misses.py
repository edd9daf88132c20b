"""A problem's MLIR with one thing changed that a matcher relies on."""

import re

from iree.compiler import ir
from iree.compiler.passmanager import PassManager

from tuner_service.compiler.emit import emit, roots
from tuner_service.compiler.reading import parse, walk

_COIN = """
%coin = arith.constant true
%flip = util.optimization_barrier %coin : i1
"""


def generic(problem):
    """With the root as a `linalg.generic`, whose body can be changed."""
    module = parse(emit(problem))
    with module.context:
        passes = "builtin.module(func.func(linalg-generalize-named-ops))"
        PassManager.parse(passes).run(module.operation)
    (function,) = module.body.operations
    return function.operation.get_asm(use_local_scope=True)


def bodies(problem):
    """Convolutions in all but their arithmetic."""
    text = generic(problem)
    product = re.search(r"(\S+) = arith.mul(.) (\S+), (\S+) :", text)
    result, kind, x, w = product.groups()
    total = re.search(rf"arith.add. (\S+), {result} :", text)
    changes = {
        "x_squared": (product[0], f"{result} = arith.mul{kind} {x}, {x} :"),
        "w_squared": (product[0], f"{result} = arith.mul{kind} {w}, {w} :"),
        "sum_of_sums": (product[0], f"{result} = arith.add{kind} {x}, {w} :"),
        "difference": (total[0], f"arith.sub{kind} {total[1]}, {result} :"),
        "no_total": (total[0], f"arith.add{kind} {result}, {result} :"),
        "maximum": (total[0], total[0].replace("addf", "maximumf").replace("addi", "maxsi")),
        "unsigned": ("arith.extsi", "arith.extui"),
    }
    return {name: text.replace(*change, 1) for name, change in changes.items() if change[0] in text}


def paddings(problem, rng):
    """The root op is the same, and what it reads is not."""
    text, root = emit(problem), roots(problem)[0]
    if not root.is_padded:
        return {}
    dtype = root.dtypes[0]
    zero, one = ("0", "1") if dtype == "i8" else ("0.0", "1.0")
    end = re.search(r"tensor.yield \S+", text)[0]
    position = re.findall(r"(%v\d+): index", text)[-2]
    cast = "%value = arith.trunci %wide" if dtype == "i8" else "%value = arith.sitofp %wide"
    values = {
        "ones": f"%value = arith.constant {one} : {dtype}",
        "computed": f"%wide = arith.index_cast {position} : index to i32\n{cast} : i32 to {dtype}",
    }
    found = {name: text.replace(end, f"{ops}\ntensor.yield %value") for name, ops in values.items()}
    hidden = f"""{_COIN}%value = scf.if %flip -> {dtype} {{
      %a = arith.constant {zero} : {dtype}
      %b = util.optimization_barrier %a : {dtype}
      scf.yield %b : {dtype}
    }} else {{
      %c = arith.constant {one} : {dtype}
      scf.yield %c : {dtype}
    }}"""
    found["chosen_value"] = _first(text, hidden).replace(end, "tensor.yield %value")
    _, low, high = map(list, zip(*root.source, strict=True))
    sides = f"low{low} high{high}"
    axis = rng.choice([i for i in range(len(low)) if low[i] + high[i]])
    step = -1 if low[axis] else 1
    low[axis], high[axis] = low[axis] + step, high[axis] - step
    found["shifted"] = text.replace(sides, f"low{low} high{high}")
    pad = re.search(r"(%v\d+) = tensor.pad .*? to (tensor<\S+>)\n", text, re.S)
    found["chosen_padding"] = _chosen(text, pad)
    if root.splits_groups:
        expand = re.search(rf"(%v\d+) = tensor.expand_shape {pad[1]} .* into (\S+)\n", text)
        found["chosen_groups"] = _chosen(text, expand)
    return found


def nestings(problem):
    """The op is the same, where nothing can be dispatched."""
    head, *body, end, _ = emit(problem).splitlines()
    _, result, _, kind = end.split()
    ops = "\n".join(body)
    region = (
        f"%inside = flow.dispatch.region -> ({kind}) {{\n{ops}\nflow.return {result} : {kind}}}"
    )
    return {"in_a_dispatch": f"{head}\n{region}\nreturn %inside : {kind}}}"}


def _first(text, ops):
    head, _, rest = text.partition("\n")
    return f"{head}\n{ops}\n{rest}"


def _chosen(text, op):
    """`op` is in one branch, and an unrelated tensor in the other."""
    name, kind = op[1], op[2]
    choice = f"""{name} = scf.if %flip -> {kind} {{
      {op[0].replace(f"{name} =", "%taken =", 1)}
      scf.yield %taken : {kind}
    }} else {{
      %empty = tensor.empty() : {kind}
      %other = util.optimization_barrier %empty : {kind}
      scf.yield %other : {kind}
    }}
    """
    return _first(text.replace(op[0], choice), _COIN)


def module_of(functions):
    return "\n".join(text.replace("@main", f"@{name}") for name, text in functions.items())


def marked(text, entry):
    """The functions of a printed module with an op that bears a mark of the entry."""
    module = parse(text)
    return {
        ir.StringAttr(op.attributes["sym_name"]).value.partition("_dispatch")[0]
        for op in walk(module.operation)
        if op.name in ("util.func", "func.func")
        and any(entry.marker in name for inner in walk(op) for name in inner.attributes)
    } - {f"{entry.marker}_call"}
