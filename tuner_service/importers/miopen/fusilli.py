"""Fusilli's benchmark driver, whose `conv` has MIOpenDriver's flags but for a few."""

from tuner_service.errors import InputError

TYPES = {"--fp16": "convfp16", "--bf16": "convbfp16"}


def as_miopen(operation: str, words: list[str]) -> tuple[str, list[str]]:
    if len(types := {TYPES[word] for word in words if word in TYPES}) > 1:
        raise InputError("--fp16 and --bf16 exclude each other")
    kept = []
    for word, following in zip(words, [*words[1:], "-"], strict=False):
        flag, equals, value = word.partition("=")
        if word in ("--bias", "-b") and following.startswith("-"):
            kept += [word, "1"]
        elif flag == "--mode" and (value or following).isdecimal():
            kept.append(f"-F{equals}{value}")
        elif word not in TYPES:
            kept.append(word)
    return types.pop() if types else operation, kept
