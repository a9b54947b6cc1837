"""The manual's examples run as written, its generated pages are current, and it builds offline."""

import contextlib
import doctest
import inspect
import io
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import attrs
import pytest

import esker

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
# The extension API describes these in its introduction.
TYPE_ALIASES = {"Array", "Matrix", "Points", "Rows", "Signals", "Vector"}


def read_page(name, directory=DOCS):
    return (directory / name).read_text(encoding="utf-8")


def get_page_id(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


def run_commands(script, command):
    for line in script.replace("\\\n", " ").splitlines():
        if line.startswith("esker "):
            arguments, _, redirection = line.partition(" > ")
            status, out, err = command(shlex.split(arguments, comments=True)[1:])
            assert status == 0, f"{line}\n{err}"
            if redirection:
                Path(redirection.split()[0]).write_text(out, encoding="utf-8")


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(read_page(p))], ids=get_page_id)
def test_examples_run(page, command):
    """A block with a title is a file. A page's other `python` blocks share one namespace.

    An `output` block is what the preceding one prints. A `py` block is a fragment, and is not run.
    """
    namespace, output = {"__name__": "example"}, io.StringIO()
    for language, title, code in BLOCK.findall(read_page(page)):
        if title:
            Path(title).write_text(code, encoding="utf-8")
        elif language == "python":
            with contextlib.redirect_stdout(io.StringIO()) as output:
                exec(code, namespace)
        elif language == "output":
            assert output.getvalue() == code
        elif language == "sh":
            run_commands(code, command)


def test_link_targets_exist():
    missing = [
        (get_page_id(page), target)
        for page in PAGES
        for target in re.findall(r"\]\((?!http)([^)#]+)", BLOCK.sub("", read_page(page)))
        if not (page.parent / target).exists()
    ]
    assert not missing


def test_docstring_example_runs():
    test = doctest.DocTestParser().get_doctest(esker.minimize.__doc__, {"esker": esker}, "", "", 0)
    result = doctest.DocTestRunner().run(test)
    assert result.attempted and not result.failed


def test_generated_reference_matches_code():
    """If it fails, run `python docs/scripts/generate_reference.py`."""
    pages = runpy.run_path(DOCS / "scripts" / "generate_reference.py")["render_pages"]()
    directory = DOCS / "reference"
    assert {path: read_page(path, directory) for path in pages} == pages
    assert {f"slots/{path.name}" for path in (directory / "slots").iterdir()} <= pages.keys()


def test_gallery_matches_examples():
    """If it fails, run `python docs/scripts/generate_gallery.py`."""
    script, gallery = (
        runpy.run_path(DOCS / "scripts" / "generate_gallery.py"),
        read_page("gallery.md"),
    )
    outputs = (code for _, _, code in BLOCK.findall(gallery))
    assert gallery == script["render_gallery"](lambda example: next(outputs))
    for path in (DOCS / "examples").glob("*.py"):
        if '__name__ == "__main__"' in read_page(path):
            assert f"(examples/{path.name})" in gallery
    assert sum(path.stat().st_size for path in (DOCS / "images").iterdir()) < 350_000


def test_api_reference_lists_every_public_name():
    text = read_page("reference/python.md") + read_page("reference/extension.md")
    names = set(re.findall(r"^::: esker\.(\w+)", text, re.MULTILINE))
    assert names == {*esker.__all__, "OptunaSampler"} - TYPE_ALIASES


def test_result_docstring_lists_every_field():
    fields = [field.name for field in attrs.fields(esker.Result) if field.name[0] != "_"]
    assert re.findall(r"^(\w+) : ", inspect.getdoc(esker.Result), re.MULTILINE) == fields


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The built site. mkdocs.yml makes any warning an error."""
    directory = tmp_path_factory.mktemp("site")
    build = [sys.executable, "-m", "mkdocs", "build", "--site-dir", directory]
    subprocess.run(build, cwd=ROOT, check=True)
    return directory


def test_site_renders_generated_content_offline(site):
    """This is one test, so that parallel test workers build the site only once."""
    api = read_page("reference/python.html", site)
    for name, function in (("minimize", esker.minimize), ("Optimizer", esker.Optimizer)):
        section = api.partition(f'id="esker.{name}"')[2].partition("<h3")[0]
        for parameter in inspect.signature(function).parameters:
            assert f"<b><code>{parameter}</code></b>" in section, (name, parameter)
    assert "<table>" in read_page("reference/slots/step_size.html", site)

    equations = read_page("equations.html", site)
    assert equations.count('display="block"') == read_page("equations.md").count("```math") > 0
    assert not re.search(r"[\\$]", re.search(r"<article.*</article>", equations, re.DOTALL)[0])

    for page in site.rglob("*.html"):
        assert not re.search(r'<(script|link|img)[^>]*(src|href)="(https?:)?//', read_page(page))
