"""The docs' examples run, and their links resolve.

A page's Python blocks and `silo` commands run in order, in one namespace and one temporary folder,
with the variables and files of `tests.scene`. A comment just above a block can hold it back:

    <!-- example: needs MODULE -->    It runs only where that module is installed.
    <!-- example: skip REASON -->     It never runs.

Either way its Python is compiled, and its commands' options are parsed.
"""

import ast
import asyncio
import inspect
import re
import shlex
import subprocess
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from itertools import pairwise, takewhile
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
import typer
from markdown_it import MarkdownIt

from silo.cli.main import app, main
from tests.scene import NEEDS, scene

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
SHELLS = {"sh", "bash", "shell", "console"}
DATA = {"", "text", "json", "jsonl", "csv", "toml", "yaml"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@dataclass(frozen=True)
class Example:
    page: Path
    line: int
    language: str
    text: str
    needs: str | None = None
    skip: str | None = None

    @property
    def runs(self):
        has_work = self.language == "python" or self.commands()
        return has_work and not self.skip and (not self.needs or find_spec(self.needs))

    def code(self):
        """Padded, so that a traceback shows the page's own lines."""
        source = "\n" * self.line + self.text
        return compile(source, self.page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)

    def script(self):
        """The shell lines, without a transcript's prompts and output."""
        text = self.text.replace("\\\n", "")
        return "\n".join(re.findall(r"^\$ (.*)", text, re.MULTILINE)) or text

    def commands(self):
        """The arguments of each `silo` line, up to a pipe or a redirection."""
        lines = re.findall(r"^\s*(?:\S+/)?silo (.*)", self.script(), re.MULTILINE)
        words = (shlex.split(line, comments=True) for line in lines)
        return [list(takewhile(lambda word: word not in ("|", ">"), each)) for each in words]


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def examples(page):
    for before, token in pairwise([None, *tokens(page)]):
        marker = {}
        if before and before.type == "html_block" and before.content.startswith("<!-- example"):
            found = re.fullmatch(r"<!-- example: (needs|skip) (\S.*) -->\s*", before.content)
            assert found and token.type == "fence", f"{page.name}: a stray {before.content}"
            marker = {found[1]: found[2]}
        if token.type == "fence" and token.info not in DATA:
            assert token.info in {"python", *SHELLS}, f"{page.name}: what is {token.info!r}?"
            yield Example(page, token.map[0] + 1, token.info, token.content, **marker)


def write_shown_files(page):
    """A block of data that is introduced by "`NAME.SUFFIX`:" is that file."""
    blocks = [token for token in tokens(page) if token.content]
    for before, token in pairwise(blocks):
        name = re.search(r"`([\w-]+\.\w+)`:$", before.content)
        if name and token.type == "fence" and token.info in DATA:
            Path(name[1]).write_text(token.content, "utf-8")


def parse(arguments):
    """Check a command's name and options, without running it."""
    command = typer.main.get_command(app)
    while arguments and arguments[0] in getattr(command, "commands", ()):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    if "--help" not in arguments:
        assert not hasattr(command, "commands"), f"There is no command {arguments}."
        command.make_context("silo", list(arguments))


def run(example, variables):
    if example.language == "python":
        if inspect.iscoroutine(awaiting := eval(example.code(), variables)):
            asyncio.run(awaiting)
    else:
        for arguments in example.commands():
            assert main(arguments) == 0, f"{example.page.name}:{example.line}: {arguments}"


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    seen = Counter()
    for before, token in pairwise(tokens(page)):
        if before.type == "heading_open":
            title = "".join(child.content for child in token.children)
            slug = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            yield f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1


@each_page
def test_examples_parse(page):
    for example in examples(page):
        if example.language == "python":
            example.code()
            continue
        subprocess.run(["bash", "-n"], input=example.script(), text=True, check=True)
        for arguments in example.commands():
            parse(arguments)
        for module in re.findall(r"python -m (bench\S*)", example.script()):
            assert find_spec(module), f"There is no {module}."


@each_page
def test_examples_run(page, moto, tmp_path, monkeypatch):
    if not (ready := [example for example in examples(page) if example.runs]):
        pytest.skip("The page has no example to run here.")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto)
    # Silo refuses this address, so "auto" cannot join a cluster that the machine is part of.
    monkeypatch.setenv("RAY_ADDRESS", "none")
    with scene() as given:
        write_shown_files(page)
        variables = {} if page == README else given  # A newcomer has defined nothing yet.
        for example in ready:
            with NEEDS.get(example.needs, nullcontext)():
                run(example, variables)


@each_page
def test_links_resolve(page):
    inline = [child for token in tokens(page) for child in token.children or ()]
    links = filter(None, (child.attrGet("href") or child.attrGet("src") for child in inline))
    for link in map(urlsplit, links):
        if not link.scheme:
            target = (page.parent / unquote(link.path)).resolve() if link.path else page
            assert target.exists(), f"{link.geturl()} leads to no file."
            if link.fragment:
                assert unquote(link.fragment) in set(anchors(target)), link.geturl()


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^.*bin/pytest.*$", README.read_text("utf-8"), re.MULTILINE)
    assert command in (ROOT / ".ci/run").read_text("utf-8")
