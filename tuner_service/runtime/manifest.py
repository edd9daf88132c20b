"""What a module says of itself. A .vmfb is also a zip archive, and ours hold one more file."""

import io
import json
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from tuner_service.errors import InputError

from .signature import Signature, TensorInfo

RESULTS = "tuner.results."
GIVE, TAKE_BACK = f"{RESULTS}give", f"{RESULTS}take_back"
"""The functions by which a caller lends a module the memory for its results."""
_FILE, _VERSION = "tuner.json", 1
_TENSOR = re.compile(r"tensor<(?P<sizes>(?:[\d?]+x)*)(?P<element>\w+)>")
_TORCH_TENSOR = re.compile(r"!torch\.v?tensor<\[(?P<sizes>[\d?,]*)\],(?P<element>\w+)>")
_DECLARED = re.compile(r"%(.*?): (\S+?)(?: \{.*?\})?(?:, (?=%)|$)")
_DTYPES = {"i1": "bool", "bf16": "bfloat16"} | {
    f"{prefix}{bits}": f"{name}{bits}"
    for prefix, name in (("f", "float"), ("i", "int"), ("si", "int"), ("ui", "uint"))
    for bits in (8, 16, 32, 64)
    if (prefix, bits) != ("f", 8)
}


@dataclass(frozen=True)
class Manifest:
    functions: Mapping[str, Signature]
    arch: str = ""
    threads: int | None = None
    """On a CPU."""

    def added_to(self, module: bytes) -> bytes:
        """IREE's runtime does not read past its own data."""
        if not is_module(module):  # A flag has asked for text.
            return module
        functions = {name: each.to_json() for name, each in self.functions.items()}
        data = {**vars(self), "functions": functions, "version": _VERSION}
        with zipfile.ZipFile(file := io.BytesIO(module), "a") as archive:
            archive.writestr(zipfile.ZipInfo(_FILE), json.dumps(data))
        return file.getvalue()

    @classmethod
    def of(cls, module: bytes) -> Self:
        """Empty for a module that stock IREE or an earlier release has built."""
        if not (module.startswith(b"PK") or zipfile.is_zipfile(io.BytesIO(module))):
            return cls({})
        try:
            with zipfile.ZipFile(io.BytesIO(module)) as archive:
                if _FILE not in archive.namelist():
                    return cls({})
                data = json.loads(archive.read(_FILE))
            if data["version"] == _VERSION:
                functions = {k: Signature.from_json(v) for k, v in data["functions"].items()}
                return cls(functions, str(data["arch"]), data["threads"] and int(data["threads"]))
        except Exception as error:  # zipfile raises errors of many unrelated classes.
            raise InputError(f"is damaged: {error}") from None
        raise InputError("is from a later release: upgrade tuner-service")


def is_module(data: bytes) -> bool:
    return data.startswith(b"PK") or b"IREE" in data[:16]


def reflected(declaration: str) -> Signature | None:
    """From IREE's `iree.abi.declaration`. None unless it has only tensors."""
    if not (found := re.fullmatch(r"sync func @.*?\((.*)\) -> \((.*)\)", declaration)):
        return None
    inputs, outputs = (_DECLARED.findall(side) for side in found.groups())
    return signature_of(inputs, outputs)


def signature_of(inputs: list[tuple[str, str]], outputs: list[tuple[str, str]]) -> Signature | None:
    """From names and MLIR's types. None unless all are tensors of a type that NumPy has."""
    tensors = []
    for name, text in (*inputs, *outputs):
        found = _TENSOR.fullmatch(text) or _TORCH_TENSOR.fullmatch(text)
        if not found or found["element"] not in _DTYPES:
            return None
        shape = (None if x == "?" else int(x) for x in re.findall(r"\d+|\?", found["sizes"]))
        tensors.append(TensorInfo(name, tuple(shape), np.dtype(_DTYPES[found["element"]])))
    return Signature(tuple(tensors[: len(inputs)]), tuple(tensors[len(inputs) :]))
