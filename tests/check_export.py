"Export the notebooks in a copy of the project, and fail if the modules here differ."
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

root = Path(__file__).parents[1]


def modules(folder): return {o.relative_to(folder): o.read_bytes() for o in (folder / 'fastdata').rglob('*.py')}


with TemporaryDirectory() as tmp:
    copy = Path(tmp)
    shutil.copytree(root / 'nbs', copy / 'nbs')
    (copy / 'fastdata').mkdir()
    for name in 'pyproject.toml', 'fastdata/__init__.py': shutil.copy(root / name, copy / name)
    subprocess.run([Path(sys.executable).with_name('nbdev-export')], cwd=copy, check=True)
    fresh, here = modules(copy), modules(root)
if stale := sorted(str(o) for o in fresh | here if fresh.get(o) != here.get(o)):
    sys.exit(f"Not what the notebooks export (run `make export`, and delete modules with no notebook): {stale}")
