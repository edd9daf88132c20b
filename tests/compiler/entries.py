"""The generated code inside an entry."""

import json
import re
from dataclasses import replace


def _quoted(entry):
    return re.search(r'transform.param.constant (".*") ->', entry.config)[1]


def definitions(entry):
    return json.loads(_quoted(entry))


def with_definitions(entry, text):
    return replace(entry, config=entry.config.replace(_quoted(entry), json.dumps(text)))
