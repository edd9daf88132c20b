"""Takes a user's tuning spec apart as text, since the API merges one and may not load IREE."""

import re

from tuner_service.errors import InputError

ENTRY_POINT = "@__kernel_config"
USERS_ENTRY_POINT = "@user_kernel_config"
_COMMENT_OR_STRING = re.compile(r'//[^\n]*|"(?:[^"\\\n]|\\.)*"')


def split_user_spec(text: str) -> tuple[str, str, str, bool]:
    """What stands before, inside and after its module, and whether its entry point returns."""
    text = text.replace(ENTRY_POINT, USERS_ENTRY_POINT)
    # Left in, this attribute would make IREE run their entry point twice.
    text = re.sub(r"iree_codegen\.tuning_spec_entrypoint\b", "user_entrypoint", text)
    code = _COMMENT_OR_STRING.sub(lambda found: " " * len(found[0]), text)
    module = re.search(r"^\s*(builtin\.)?module\b[^{]*?(attributes\s*\{[^}]*\}\s*)?\{", code, re.M)
    entry = re.search(rf"named_sequence\s+{USERS_ENTRY_POINT}\s*\([^)]*\)\s*(->)?", code)
    if not module or not entry:
        raise InputError(f"the spec to merge is not a module with a sequence {ENTRY_POINT}")
    end, depth = module.end(), 1
    for brace in re.finditer("[{}]", code[module.end() :]):
        end, depth = module.end() + brace.start(), depth + (1 if brace[0] == "{" else -1)
        if not depth:
            return (
                text[: module.start()] + "\n",
                text[module.end() : end],
                text[end + 1 :],
                bool(entry[1]),
            )
    raise InputError("the spec to merge ends before its module is closed")
