"""Predictions and compiled modules, kept for the next build."""

from tuner_service.cache import Cache
from tuner_service.settings import load_settings


def builds() -> Cache:
    settings = load_settings()
    return Cache(settings.data_dir / "builds", settings.cache_gb * 1e9)
