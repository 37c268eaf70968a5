"""What is built or generated from the source."""

import os
import shutil
import sys
import tarfile
import tomllib
import zipfile

from packaging.requirements import Requirement

from deploy.generate import generated
from tests.deploy.tools import DEPLOY, ROOT, run


def test_generated_files_have_not_drifted():
    stale = [path.name for path, text in generated() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run `make generate`"


def test_a_wheel_built_from_the_sdist_is_whole(tmp_path):
    run(sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", tmp_path, cwd=ROOT)
    [sdist] = tmp_path.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        archive.extractall(tmp_path, filter="data")
    source = tmp_path / sdist.name.removesuffix(".tar.gz")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=source)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if name.startswith("gridmedian/")}
    code = (path for path in (ROOT / "service").rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    expected = {path.relative_to(ROOT / "service").as_posix() for path in code}
    assert packed == expected | {
        f"gridmedian/{path.relative_to(ROOT).as_posix()}" for path in ROOT.glob("schemas/**/*.avsc")
    }


def test_the_image_pins_every_dependency():
    pins = dict(line.lower().split("==") for line in (DEPLOY / "requirements.txt").read_text().split())
    pins = {name.replace("_", "-"): version for name, version in pins.items()}
    for wanted in map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]):
        assert wanted.name in pins and pins[wanted.name] in wanted.specifier, "run `make pins`"


def test_it_runs_with_no_home_and_no_folder_for_its_cache(tmp_path):
    shutil.copytree(
        ROOT / "service" / "gridmedian", tmp_path / "gridmedian", ignore=shutil.ignore_patterns("__pycache__")
    )
    # A file in the folder's place stops even root.
    for module in list(tmp_path.rglob("__init__.py")):
        module.with_name("__pycache__").touch()
    script = "from gridmedian.grid import geo; import numpy; print(geo.__file__, geo.to_degrees(numpy.eye(3))[2, 0])"
    printed = run(sys.executable, "-c", script, cwd=tmp_path, env={"HOME": os.devnull})
    assert printed.split() == [str(tmp_path / "gridmedian" / "grid" / "geo.py"), "90.0"]
