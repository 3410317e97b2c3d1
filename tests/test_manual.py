"""The manual's examples work as they are written."""

import json
import os
import re
import shutil
import subprocess
import sys

import pydft_analyzer as dft
import pytest
from support import BINARY, ROOT, sql

sys.path.insert(0, str(ROOT / "benches"))
from format_inputs import dxt_log, otf2_archive

EXAMPLE = ROOT / "examples" / "training"


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def blocks(name, language):
    return re.findall(f"```{language}\n(.*?)```", page(name), re.DOTALL)


def replacements(tool):
    """The code in the second column of the tool's table."""
    section = page("moving").split(f"\n## {tool}\n")[1].split("\n## ")[0]
    cells = re.findall(r"^\|[^|]*\|([^|]*)\|$", section, re.MULTILINE)
    return [code for cell in cells for code in re.findall("`(.*?)`", cell)]


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    """The working folder, with what the examples name."""
    for name in ("traces", "before", "after"):
        shutil.copytree(EXAMPLE, tmp_path / name)
    (tmp_path / "logs").mkdir()
    dxt_log(tmp_path / "logs", ranks=2, files=2, reads=10)
    otf2_archive(tmp_path / "scorep-run", ranks=2, iterations=3)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{BINARY.parent}{os.pathsep}{os.environ['PATH']}")


def shell(script):
    subprocess.run(["bash", "-ec", script], check=True, stdin=subprocess.DEVNULL, timeout=120)


@pytest.mark.parametrize("name", ["sql", "report", "iterations"])
def test_commands(name):
    shell("".join(blocks(name, "sh")))


@pytest.mark.parametrize("name", ["python", "pipit", "report"])
def test_python(name):
    scope = {"trace": dft.read("traces")}
    exec("".join(blocks(name, "python")), scope)
    assert len(scope["trace"].events) > 0


@pytest.mark.parametrize(("tool", "path"), [("DFAnalyzer", "traces"), ("PyDarshan", "logs"), ("Pipit", "scorep-run")])
def test_what_replaces_another_tool(tool, path):
    codes = [code for code in replacements(tool) if not code.startswith("import")]
    assert len(codes) >= 5
    for code in codes:
        if code.startswith("dft-analyze"):
            shell(code)
        else:
            assert len(eval(code, {"trace": dft.read(path), "json": json})) > 0, code


@pytest.mark.parametrize("recipe", blocks("sql", "sql"))
def test_a_recipe_gives_rows(recipe):
    assert sql(recipe, "traces")
