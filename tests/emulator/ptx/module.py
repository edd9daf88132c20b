"""A PTX module: its kernels, with their parameters, variables and statements."""

import re
from math import prod

from ..devices import Device
from ..errors import INVALID_PTX, Refusal
from ..formats import FORMATS
from ..launch import Launch
from .counters import Counters
from .syntax import decode
from .threads import Threads

DEFAULT_SHARED_LIMIT = 48 << 10
_ENTRY = re.compile(r"\.entry\s+([\w$]+)\s*\((.*?)\)(.*?)\{", re.S)
_PARAMETER = re.compile(r"\.([bsuf]\d+)\b[^,]*?([\w$]+)(?:\[(\d+)\])?\s*(?:,|$)")
_VARIABLE = re.compile(
    r"\.(shared|local|global|const)\s+\.align\s+(\d+)\s+\.(\w+)\s+([\w$]+)"
    r"(?:\[(\d*)\])?(?:\s*=\s*\{?([^;}]*)\}?)?\s*;"
)
_NEEDS_SM_80 = re.compile(r"cp\.async|mma\.\S*(m16n8k(16|32)|bf16|tf32)")


def load_module(image: bytes, device: Device) -> dict[str, "Kernel"]:
    text = re.sub(r"//.*|^\s*\.(loc|file)\s.*", "", image.decode(), flags=re.M)
    _check_target(text, device)
    return {entry[1]: Kernel(image, text, entry) for entry in _ENTRY.finditer(text)}


def _check_target(text: str, device: Device) -> None:
    target = re.search(r"\.target\s+sm_(\d+)(a?)", text)
    if not target:
        raise Refusal(INVALID_PTX, "the module names no target")
    built_for, exactly, present = int(target[1]), target[2], int(device.arch[3:])
    if built_for > present or (exactly and built_for != present):
        raise Refusal(INVALID_PTX, f"PTX for sm_{built_for}{exactly} cannot run on {device.arch}")
    if built_for < 80 and (newer := _NEEDS_SM_80.search(text)):
        raise Refusal(INVALID_PTX, f"{newer[0]} needs sm_80")


def _body(text: str, start: int) -> str:
    depth = 1
    for brace in re.compile("[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return text[start : brace.start()]
    raise Refusal(INVALID_PTX, "a kernel has no end")


def _block_size(directive: str, attributes: str) -> list[int] | None:
    found = re.search(rf"\.{directive}\s+([\d, ]+)", attributes)
    return found and [*map(int, found[1].split(",")), 1, 1][:3]


class Kernel:
    entry = 0
    max_grid = (2**31 - 1, 65535, 65535)
    max_block = (1024, 1024, 64)

    def __init__(self, image: bytes, text: str, entry: re.Match) -> None:
        self.image = image
        self.name, parameters, attributes = entry.groups()
        self.parameters = {
            name: FORMATS[kind].size * int(count or 1)
            for kind, name, count in _PARAMETER.findall(parameters)
        }
        self.argument_sizes = list(self.parameters.values())
        self.required_block = _block_size("reqntid", attributes)
        self.max_threads = min(prod(_block_size("maxntid", attributes) or [1024]), 1024)
        body = _body(text, entry.end())
        self._read_statements(body)
        self._place_variables(text, body)
        self.max_dynamic_shared = DEFAULT_SHARED_LIMIT - self.static_shared
        if self.max_dynamic_shared < 0:
            raise Refusal(INVALID_PTX, f"{self.static_shared} B of static shared memory")

    def _read_statements(self, body: str) -> None:
        self.statements, self.labels, self.register_stems = [], {}, set()
        for statement in body.split(";"):
            statement = statement.lstrip("{} \t\n")  # Scopes are flattened.
            while label := re.match(r"([\w$]+):(?!:)[{}\s]*", statement):
                if label[1] in self.labels:
                    raise NotImplementedError(f"the label {label[1]} in two scopes")
                self.labels[label[1]] = len(self.statements)
                statement = statement[label.end() :]
            if statement.startswith(".reg"):
                self.register_stems.update(re.findall(r"[\s,]([%a-zA-Z_][\w$]*)", statement))
            elif statement and not statement.startswith("."):
                self.statements.append(" ".join(statement.split()))
        self.statements.append("ret")

    def _place_variables(self, text: str, body: str) -> None:
        self.offsets, self.constants = {}, {}
        ends = {"shared": 0, "local": 0}
        # An array with no size is the dynamic shared memory, which comes last.
        variables = sorted(_VARIABLE.finditer(text), key=lambda found: found[5] == "")
        for space, alignment, kind, name, count, values in (v.groups() for v in variables):
            if name not in body:
                continue  # Another kernel's.
            item_size = FORMATS[kind].size
            size = item_size * (1 if count is None else int(count or 0))
            if space in ends:
                self.offsets[name] = ends[space] + -ends[space] % int(alignment)
                ends[space] = self.offsets[name] + size
            else:
                items = [int(each, 0) for each in values.split(",")] if values else []
                data = b"".join(i.to_bytes(item_size, "little", signed=i < 0) for i in items)
                self.constants[name] = data.ljust(size, b"\0")
        self.static_shared, self.local_size = ends["shared"], ends["local"]

    def fetch(self, place: int):
        return decode(self.statements[place]), place + 1

    def text_at(self, place: int) -> str:
        return self.statements[place]

    def run(self, launch: Launch, count: bool) -> dict:
        """Returns facts for the log. Parameters and constants are blocks of global memory."""
        contents = self.constants | {
            name: value.to_bytes(8, "little", signed=True)
            for name, value in zip(self.parameters, launch.arguments, strict=True)
        }
        symbols = self.offsets | {name: launch.memory.add(data) for name, data in contents.items()}
        counters = Counters(self) if count else None
        steps = sum(Threads(self, launch, ids, symbols, counters).run() for ids in launch.batches())
        return {"steps": steps} | ({"counters": counters.report()} if counters else {})
