import inspect

import pytest

import pipelines
from pipelines._cli import datatrove, decontam

COMMANDS = datatrove.app.commands | decontam.app.commands
FOR_SLURM = {"executor", "partition", "time", "memory", "account", "qos", "sbatch"}
# These are the command line's own, or Python's.
UNMATCHED = {"init": {"folder"}, "lock": {"names"}, "clean": {"ids"}}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_has_the_options_of_its_function_and_says_their_defaults(name):
    options = {each.name: each for each in COMMANDS[name].params}
    arguments = inspect.signature(getattr(pipelines, name)).parameters
    unmatched = UNMATCHED.get(name, {*FOR_SLURM, "slurm"} if "slurm" in arguments else set())
    assert options.keys() ^ arguments.keys() == {"as_json", *unmatched}
    for key in (options.keys() & arguments.keys()) - {"template", "max_hits"}:
        default = arguments[key].default
        assert options[key].required == (default is inspect.Parameter.empty)
        if default and not options[key].required:
            assert f"Default: {default}." in options[key].help
