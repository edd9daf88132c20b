from threadpoolctl import threadpool_info, threadpool_limits

from tests.search.spaces import search, tiled_space
from tuner_service.search import strategy_named
from tuner_service.search.gaussian_process import GaussianProcess


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_the_thread_pool_is_off_inside_the_model_and_back_after(monkeypatch):
    inside, learn = set(), GaussianProcess.learn

    def watched(*arguments):
        inside.update(blas_threads())
        learn(*arguments)

    monkeypatch.setattr(GaussianProcess, "learn", watched)
    points = tiled_space()
    with threadpool_limits(2, "blas"):
        search(strategy_named("surrogate")(points), points, 15)
        assert (inside, blas_threads()) == ({1}, {2})
