import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT


@pytest.fixture(scope="session")
def corpus():
    """The folder of real traces."""
    if "DFT_CORPUS" not in os.environ:
        pytest.skip("DFT_CORPUS is not set")
    return Path(os.environ["DFT_CORPUS"])


@pytest.fixture(scope="session")
def make_trace(tmp_path_factory):
    """Makes a synthetic training job, once for each set of options. Tests must not change it."""
    made = {}

    def make(*options):
        if options not in made:
            made[options] = tmp_path_factory.mktemp("job")
            script = ROOT / "benches" / "make_trace.py"
            subprocess.run([sys.executable, script, made[options], *map(str, options)], check=True)
        return made[options]

    return make
