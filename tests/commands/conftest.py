import json
from types import SimpleNamespace

import pytest

from ncore import cli


@pytest.fixture
def command(capsys):
    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            cli.main([str(word) for word in arguments])
        captured = capsys.readouterr()
        return SimpleNamespace(code=exit_info.value.code, out=captured.out, err=captured.err)

    return run_command


@pytest.fixture
def as_json(command):
    def run_command(*arguments):
        result = command(*arguments, "--json")
        assert result.code == 0, result.err
        return json.loads(result.out, parse_constant=pytest.fail)

    return run_command
