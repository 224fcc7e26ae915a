"""Every command, argument and flag, as a user types it."""

import json

import click


def command_line(command, path="topstitch", parent=None):
    context = click.Context(command, parent, **command.context_settings)
    surface, position = {path: {}}, 0
    for parameter in command.get_params(context):
        facts = _facts(parameter, path)
        if isinstance(parameter, click.Argument):
            # Nobody types an argument's name.
            position += 1
            surface[f"{path} <argument {position}>"] = facts
        else:
            for flag in (*parameter.opts, *parameter.secondary_opts):
                surface[f"{path} {flag}"] = {**facts, "takes a value": not parameter.is_flag}
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        surface |= command_line(command.get_command(context, name), f"{path} {name}", context)
    return surface


def _facts(parameter, command):
    facts = {}
    if parameter.required:
        facts["required by"] = command
    if parameter.multiple or parameter.nargs == -1:
        facts["repeatable"] = True
    if isinstance(parameter.type, click.Choice):
        facts["choices"] = list(parameter.type.choices)
    # Versions of click differ in how they say that there is none, or that a flag is off.
    if isinstance(parameter.default, str | int | float) and parameter.default is not False:
        facts["default"] = json.dumps(parameter.default)
    return facts
