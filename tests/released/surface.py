"""The commands' parameters and the Python client's, as data."""

import inspect

import typer

from tuner_service import Client, errors
from tuner_service.cli import _app


def commands():
    def described(parameter):
        return {
            "names": [*parameter.opts, *parameter.secondary_opts],
            "required": parameter.required,
            "flag": getattr(parameter, "is_flag", False),
            "many": parameter.multiple or parameter.nargs == -1,
        }

    def place(parameter, others):
        """An argument is known by its position, and an option by its name."""
        arguments = [each for each in others if each.param_type_name == "argument"]
        return {"names": [f"#{arguments.index(parameter)}"]} if parameter in arguments else {}

    return {
        name: [described(each) | place(each, command.params) for each in command.params]
        for name, command in typer.main.get_command(_app([])).commands.items()
    }


def python():
    def described(parameter):
        required = parameter.default is parameter.empty
        return [parameter.name, parameter.kind.name, required or repr(parameter.default)]

    return {
        "client": {
            name: [described(each) for each in inspect.signature(method).parameters.values()]
            for name, method in inspect.getmembers(Client, inspect.isfunction)
            if name == "__init__" or not name.startswith("_")
        },
        "errors": {
            name: [base.__name__ for base in kind.__mro__]
            for name, kind in inspect.getmembers(errors, inspect.isclass)
        },
    }
