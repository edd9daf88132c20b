"""`python KIT`: puts the kit's wheels and code on the path, and installs nothing."""

import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

kit = Path(__file__).resolve().parent
with tempfile.TemporaryDirectory(prefix="tuner-kit-") as site:
    for wheel in kit.glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)
    paths = [str(kit / "layers.pyz"), site, *filter(None, [os.environ.get("PYTHONPATH")])]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    sys.exit(subprocess.call([sys.executable, kit / "run.py", *sys.argv[1:]], env=variables))
