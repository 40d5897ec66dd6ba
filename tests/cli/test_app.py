import inspect

import pytest

import tfc
from tests.support import Case


def test_help_and_unknown_commands(cli):
    assert "inspect" in cli("--help").out
    assert cli("--version").out == f"tfc {tfc.__version__}\n"
    assert cli("help", "run") == cli("run", "--help")
    assert cli("help", "rnu").failed_with("'run'")
    assert cli().code == 2
    assert cli("inpsect").failed_with("'inspect'")
    assert cli("run").failed_with("MODEL")


@pytest.mark.parametrize("command", ["inspect", "run", "bench", "freeze"])
def test_every_argument_of_load_has_a_flag(cli, command):
    other = {"source": "MODEL", "op_libraries": "--op-library", "options": "--config"}
    other.update(repair="--no-repair", optimize="--no-optimize")
    text = cli(command, "--help").out
    for_hosts = {"custom_layers", "isolated"}
    for name in inspect.signature(tfc.load).parameters.keys() - for_hosts:
        assert other.get(name, f"--{name.replace('_', '-')}") in text


@pytest.mark.parametrize("command", ["inspect", "run", "bench", "draw"])
def test_a_file_that_is_no_model(cli, command):
    assert cli(command, "absent.pb").failed_with("absent.pb")
    assert cli(command, Case("wrong_onnx").path).failed_with("ONNX")
