import json

import pytest

from silo.cli.main import main


@pytest.fixture
def run(capsys):
    """Runs `silo`, and returns its output, its JSON, or its one line of error."""

    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        out, err = capsys.readouterr()
        if status:
            assert not out and err.startswith("error: ") and err.count("\n") == 1
        return err if status else json.loads(out) if "--json" in arguments else out

    return run
