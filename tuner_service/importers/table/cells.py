"""Values as people type them into a spreadsheet."""

import json
import re
from typing import Any

from tuner_service.errors import InputError


def _spellings(**meanings: str) -> dict[str, str]:
    return {word: name for name, words in meanings.items() for word in (name, *words.split())}


UNCOMPUTED = "=?"
"""Stands for a formula whose result was never saved."""
DTYPES = _spellings(
    f32="fp32 float32 float single",
    f16="fp16 float16 half",
    bf16="bfp16 bfloat16",
    i8="int8 s8",
    i32="int32 s32",
)
DIRECTIONS = _spellings(
    fwd="f forward fprop",
    dgrad="b bwd bwdd bwddata backwarddata backwardinput bprop",
    wgrad="w wrw bwdw bwdweight bwdweights bwdfilter backwardweight backwardweights backwardfilter",
)
_TRUTHS = _spellings(true="1 10 yes y t x", false="0 00 no n f none")
_PLAIN = re.compile(r"([-+]?[0-9]{1,18})(?:[.,]0*)?")
_GROUPED = re.compile(
    r"[1-9][0-9]{0,2}([.,'\u2019_\s])[0-9]{3}(?:\1[0-9]{3}){0,5}(?:(?!\1)[.,]0+)?"
)
_EXPONENT = re.compile(r"[0-9]{1,9}(?:[.,][0-9]{1,15})?[eE]\+?[0-9]{1,2}")


def word(text: str) -> str:
    return re.sub(r"^(torch|np|tf)\.|[\W_]", "", text.lower())


def truth(text: str) -> bool:
    if word(text) not in _TRUTHS:
        raise InputError(f"must be true or false, not {text!r}")
    return _TRUTHS[word(text)] == "true"


def whole(text: str, delimiter: str) -> int:
    text = text.partition(" #")[0].strip().removeprefix("'").replace("\u2212", "-")
    if re.fullmatch(r"[1-9][0-9]{0,2}[.,]000", text):
        # Only a file of commas shows which mark is the decimal one.
        if delimiter != ",":
            raise InputError(f"{text!r} can be {text[:-4]} or {text[:-4]}000: write one of these")
        return int(text[:-4]) * (1000 if "," in text else 1)
    if match := _PLAIN.fullmatch(text):
        return int(match[1])
    if (match := _GROUPED.fullmatch(text)) and (match[1], delimiter) != (".", ","):
        return int(re.split(r"[.,]", text.replace(match[1], ""))[0])
    if _EXPONENT.fullmatch(text) and (value := float(text.replace(",", "."))).is_integer():
        return int(value)
    raise InputError(f"must be a whole number, not {text!r}")


def wholes(text: str, delimiter: str) -> int | list[int]:
    """One number for every axis, or a list such as `3x3`, `(3, 3)` or `[3]`."""
    if delimiter != "," and re.fullmatch(r"[0-9]+,0+", text):
        if text.startswith("0") or text.endswith("00"):
            return whole(text, delimiter)
        first = text.partition(",")[0]
        raise InputError(f"{text!r} can be one number or two: write {first} or {first}x0")
    bracketed = text[0] in "([" and text[-1] in ")]"
    inner = text[1:-1].strip(", ") if bracketed else text.partition(" #")[0]
    parts = re.split(r"\s*[xX\xd7*,;]\s*|\s+", inner.strip())
    if any(re.match(r"0[0-9]", part) for part in parts[1:]):
        return whole(text, delimiter)
    values = [whole(part, delimiter) for part in parts]
    return values if bracketed or len(values) > 1 else values[0]


def listed(text: str) -> Any:
    """JSON, or names such as `bias+relu`."""
    if not text.startswith("["):
        return [] if word(text) == "none" else re.split(r"[\s+,;|]+", text.lower())
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise InputError(f"{text!r:.60} is not a valid JSON array") from None
