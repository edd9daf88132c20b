import re

from tuner_service.compiler import transients


def freed_in_calls(monkeypatch):
    """For each build from now on, how many temporaries a call still frees."""
    counts = []

    def watched(path, keep=transients.keep_transients):
        keep(path)
        functions = re.findall(r"^  util\.func .*?^  }", path.read_text(), re.M | re.S)
        assert any("stream.cmd.dispatch" in each for each in functions)
        counts.append("".join(functions).count("stream.resource.dealloca"))

    monkeypatch.setattr(transients, "keep_transients", watched)
    return counts
