import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
SHIPPED = ("assets", "cli", "core", "viewer")


def test_the_wheel_holds_every_file_and_runs_outside_the_checkout(tmp_path):
    source, unpacked = tmp_path / "source", tmp_path / "unpacked"
    for name in SHIPPED:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("app.py", "pyproject.toml", "requirements.txt", "README.md"):
        shutil.copy(ROOT / name, source)
    files = [path for name in SHIPPED for path in (source / name).rglob("*") if path.is_file()]
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {path.relative_to(source).as_posix() for path in files} <= set(wheel.namelist())
        wheel.extractall(unpacked)
    command = [sys.executable, unpacked / "app.py", "encoders"]
    assert "dinov2-small" in subprocess.check_output(command, cwd=tmp_path, text=True)


def test_the_web_process_never_imports_torch():
    check = "import sys, app, viewer.server; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True, cwd=ROOT)
