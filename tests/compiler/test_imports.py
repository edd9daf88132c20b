import re
from pathlib import Path

import tuner_service


def test_the_compilers_package_is_imported_ahead_of_its_parts():
    """A part alone does not wait for another thread's import, which then gets no dialects."""
    texts = {path: path.read_text() for path in Path(tuner_service.__file__).parent.rglob("*.py")}
    firsts = {
        path.name: found[1]
        for path, text in texts.items()
        if (found := re.search(r"^(?:from|import) (iree\.compiler\S*)", text, re.M))
    }
    assert set(firsts.values()) == {"iree.compiler"}, firsts
