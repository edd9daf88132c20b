import subprocess

import pytest

from tests.store.samples import store_winner
from tests.support import conv


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_no_request_gets_a_server_error_or_an_undocumented_answer(fleet, service):
    store_winner(service, conv(in_channels=3))
    fleet.serve("--no-worker")
    checks = "not_a_server_error,response_schema_conformance,content_type_conformance"
    command = ["schemathesis", "run", f"{fleet.url}/openapi.json", f"--checks={checks}"]
    command += ["--phases=examples,fuzzing", "--max-examples=6", "--seed=1", "--no-color"]
    # The stream of a batch that no worker takes never ends.
    command += ["--exclude-path-regex=/events$", "--suppress-health-check=all"]
    done = subprocess.run(command, cwd=fleet.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
