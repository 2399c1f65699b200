"""Run every notebook, every program in models/ and the Python blocks of pages and docstrings.

python tests/run_examples.py [--update] [files]
"""

import argparse
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import dedent

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

ROOT = Path(__file__).resolve().parents[1]
PATTERNS = ("README.md", "docs/*.md", "models/*.py", "notebooks/*.ipynb")
TIMEOUT = 600
KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}

_BLOCK = re.compile(r"^ *```python\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
# The folders of the Python file at the head of a warning.
_FOLDERS = re.compile(r"(?<![\w.])(?:[A-Z]:)?(?:[/\\][^\s/\\:]+)+[/\\](?=[^\s/\\:]+\.py\b)")


class ExampleFailed(Exception):
    """Holds the example's own traceback."""


def page_script(page: str) -> str:
    """A page's Python blocks as one script, in which each line keeps its number."""
    script = ""
    for block in _BLOCK.finditer(page):
        script += "\n" * (page.count("\n", 0, block.start(1)) - script.count("\n")) + dedent(
            block[1]
        )
    return script


def run_script(source: str, name: str, folder: str) -> None:
    script = Path(folder, f"example_{name}.py")
    script.write_text(source, encoding="utf-8")
    done = subprocess.run(
        [sys.executable, script],
        cwd=folder,
        env={**os.environ, "MPLBACKEND": "agg", "PYTHONUTF8": "1"},
        capture_output=True,
        encoding="utf-8",
        timeout=TIMEOUT,
        check=False,
    )
    if done.returncode:
        raise ExampleFailed(done.stderr[-4_000:])


def run_notebook(path: Path, folder: str, update: bool) -> None:
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(
        notebook, timeout=TIMEOUT, kernel_name="python3", record_timing=False, coalesce_streams=True
    )
    try:
        client.execute(cwd=folder)
    except CellExecutionError as error:
        raise ExampleFailed(str(error)) from None
    if update:
        notebook.metadata = {"kernelspec": KERNEL, "language_info": {"name": "python"}}
        for cell in notebook.cells:
            for output in cell.get("outputs", ()):
                if output.output_type == "stream":
                    output.text = _FOLDERS.sub("", output.text)
        nbformat.write(notebook, path)


def run(path: Path, update: bool) -> None:
    """In a folder of its own, so that an example neither reads nor litters the checkout."""
    with TemporaryDirectory() as folder:
        if path.suffix == ".ipynb":
            run_notebook(path, folder, update)
        else:
            text = path.read_text(encoding="utf-8")
            is_page = path.suffix == ".md" or _BLOCK.search(text)
            run_script(page_script(text) if is_page else text, path.stem, folder)


def examples() -> list[Path]:
    modules = sorted(ROOT.glob("bayesdml/**/*.py"))
    documented = [path for path in modules if _BLOCK.search(path.read_text(encoding="utf-8"))]
    return [*(path for each in PATTERNS for path in sorted(ROOT.glob(each))), *documented]


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", type=Path, help="the default is every example")
    parser.add_argument("--update", action="store_true", help="store the notebooks' new outputs")
    options = parser.parse_args(arguments)
    failures = 0
    for path in options.files or examples():
        start, verdict = time.perf_counter(), "ok"
        try:
            run(path, options.update)
        except ExampleFailed as error:
            print(error, file=sys.stderr)
            failures, verdict = failures + 1, "FAILED"
        seconds = time.perf_counter() - start
        print(f"{verdict:6} {seconds:4.0f} s  {path.parent.name}/{path.name}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
