"""One of each kind of what benchmarks/gpu_random.py runs, with fewer candidates."""

import pytest

from tests.backends.gpu.random_jobs import run_job
from tests.backends.gpu.random_problems import random_case


@pytest.mark.parametrize("seed", range(7, 14))
@pytest.mark.thorough(keep=1)
def test_a_job_ends_with_flags_that_build_a_right_kernel(seed):
    arch, _, conv = random_case(seed)
    outcome = run_job(arch, conv, count=2)
    assert not outcome["misses"], conv.to_json()
    assert not outcome["unbuilt"]
