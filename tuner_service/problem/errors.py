from tuner_service.errors import InputError


class ProblemError(InputError):
    """A problem that cannot be, with the field at fault."""

    def __init__(self, field: str, cause: str) -> None:
        super().__init__(field, cause)
        self.field = field
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.field}: {self.cause}"
