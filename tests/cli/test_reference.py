import re
from pathlib import Path

import typer

from silo.cli.main import app

PAGE = (Path(__file__).parents[2] / "docs/cli.md").read_text("utf-8")


def options_in(text):
    return set(re.findall(r"`(--?[a-z][a-z-]*)", text))


def test_the_reference_has_every_command_and_option_and_no_other():
    sections = dict(re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", PAGE, re.MULTILINE))
    shared = options_in(sections["Connection options"]) | {"--json"}
    commands = typer.main.get_command(app).commands
    assert {title for title in sections if "`" in title} == {f"`silo {n}`" for n in commands}
    for name, command in commands.items():
        section, parts = sections[f"`silo {name}`"], getattr(command, "commands", {"": command})
        real = set()
        for part, each in parts.items():
            flags = {flag for p in each.params for flag in (*p.opts, *p.secondary_opts)}
            assert "--json" in flags and (not part or f"`silo {name} {part}`" in section)
            real |= {flag for flag in flags if flag.startswith("-")}
        assert real - shared <= options_in(section) <= real, name
