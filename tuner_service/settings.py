"""Settings, read from `TUNER_*` environment variables."""

from pathlib import Path

from platformdirs import user_data_path
from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from tuner_service.errors import InputError


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TUNER_", env_ignore_empty=True)

    data_dir: Path = Field(default_factory=lambda: user_data_path("tuner-service"))
    database_url: SecretStr | None = None
    server: str | None = None
    token: SecretStr | None = None
    """What a client sends."""
    read_token: SecretStr | None = None
    write_token: SecretStr | None = None
    lease_s: float = Field(default=15.0, ge=1, le=3600)
    """A worker that is silent for this long is taken for dead."""
    max_queued: int = Field(default=100_000, ge=1)
    cache_gb: float = Field(default=1, ge=0)
    """Of predictions and compiled modules."""

    @field_validator("data_dir")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().absolute()

    @field_validator("token", "read_token", "write_token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        text = token.get_secret_value().strip() if token else None
        if text is not None and not (text and all("!" <= letter <= "~" for letter in text)):
            raise ValueError("must be printable ASCII without spaces")
        return SecretStr(text) if text else None


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        first = error.errors()[0]  # Its input is left out: it may be a secret.
        cause = first["msg"].removeprefix("Value error, ")
        raise InputError(f"TUNER_{str(first['loc'][0]).upper()}: {cause}") from None
