"""The runner of the examples has to notice a broken one."""

import nbformat
import pytest
import run_examples

PAGE = "# Title\n\n```python\na = 1\n```\n\n```sh\nmake\n```\n\n```python\nb = 1 / (a - {})\n```\n"


def notebook(path, source):
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)]), path)
    return str(path)


@pytest.mark.parametrize(("offset", "status"), [(0, 0), (1, 1)])
def test_a_pages_blocks_run_as_one_script(tmp_path, capsys, offset, status):
    page = tmp_path / "page.md"
    page.write_text(PAGE.format(offset))
    assert run_examples.main([str(page)]) == status
    assert ("line 12" in capsys.readouterr().err) == bool(status)


def test_a_failing_notebook_is_reported_and_left_as_it_was(tmp_path, capsys):
    path = tmp_path / "broken.ipynb"
    arguments, before = ["--update", notebook(path, "1 / 0")], path.read_text()
    assert run_examples.main(arguments) == 1
    assert "ZeroDivisionError" in capsys.readouterr().err and path.read_text() == before


def test_stored_outputs_hold_no_folders(tmp_path):
    source = "import warnings; print('1/2'); warnings.warn('careful')"
    path = notebook(tmp_path / "warns.ipynb", source)
    assert run_examples.main(["--update", path]) == 0
    texts = {out.name: out.text for out in nbformat.read(path, 4).cells[0].outputs}
    assert texts["stdout"] == "1/2\n"
    where, _, message = texts["stderr"].partition(": ")
    assert "/" not in where and message.startswith("UserWarning: careful")


def test_a_modules_docstring_examples_are_run_and_not_the_module(tmp_path, capsys):
    module = tmp_path / "module.py"
    module.write_text(
        'def f():\n    """Example:\n        ```python\n        1 / 0\n        ```\n    """\n'
    )
    assert run_examples.main([str(module)]) == 1
    assert "ZeroDivisionError" in capsys.readouterr().err
    assert run_examples.ROOT / "bayesdml/api/results.py" in run_examples.examples()
