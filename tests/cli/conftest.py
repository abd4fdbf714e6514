from tests.command import run as run
