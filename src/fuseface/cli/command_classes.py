"""Typer command classes: readable help, multi-value options, and flag names for messages."""

from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from fuseface.cli.reporting import command_flags

_PLACEHOLDERS = {"bool": "", "int": "N", "float": "NUMBER", "str": "TEXT"}


def _format_placeholder(type_label: str) -> str:
    """Return N for `<int range>`, PATH for `<list[path]>`, and a|b for the choices `<a|b>`."""
    name = type_label.strip("<>.").removeprefix("list[").removesuffix("]").removesuffix(" range")
    return name if "|" in name else _PLACEHOLDERS.get(name, name.upper())


def _set_placeholders(command: TyperCommand | TyperGroup, context: Any) -> None:
    parameter: Any
    for parameter in command.get_params(context):
        if isinstance(parameter, TyperArgument):  # Its name is already a placeholder.
            parameter.display_type_rich = lambda ctx: None  # type: ignore[method-assign]
        elif parameter.metavar is None:
            parameter.metavar = _format_placeholder(parameter.display_type(context))


class Command(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _set_placeholders(self, ctx)
        super().format_help(ctx, formatter)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Expand `--data a b` to `--data a --data b`, for an option whose metavar ends in "...".

        A word that a positional argument still needs is not expanded.
        """
        options = [each for each in self.params if isinstance(each, TyperOption)]
        value_options = {flag: each for each in options if not each.is_flag for flag in each.opts}
        missing_positional_count = len(self.params) - len(options)
        expanded: list[str] = []
        variadic_flag, expects_value = None, False
        for word in args:
            if expects_value:
                expects_value = False
            elif word.startswith("-"):
                flag, separator, _ = word.partition("=")
                option = value_options.get(flag)
                expects_value = option is not None and not separator
                variadic_flag = flag if option and (option.metavar or "").endswith("...") else None
            elif missing_positional_count:
                missing_positional_count -= 1
            elif variadic_flag:
                expanded.append(variadic_flag)
            expanded.append(word)
        return super().parse_args(ctx, expanded)

    def invoke(self, ctx: Any) -> Any:
        flags: dict[str, str] = {}
        for option in self.params:
            for flag in option.opts:
                if flag.startswith("--"):
                    flags |= dict.fromkeys([str(option.name), f"{option.name}=True"], flag)
            flags |= {f"{option.name}=False": flag for flag in option.secondary_opts}
        command_flags.set(flags)
        return super().invoke(ctx)


class Group(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _set_placeholders(self, ctx)
        super().format_help(ctx, formatter)
