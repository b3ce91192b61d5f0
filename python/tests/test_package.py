"""The package's imports, stubs and docstrings."""

import inspect
import os
import subprocess
import sys

import pytest

import freshlake


def test_dicts_need_no_other_library(run_python):
    script = """
        import sys

        sys.modules.update(dict.fromkeys(["pyarrow", "polars", "pandas", "numpy", "pyspark"]))

        from datetime import datetime, timezone
        from decimal import Decimal
        import freshlake

        row = {"at": datetime.now(timezone.utc), "d": Decimal("1.5"), "m": {1: [2]}, "v": {"a": 1}}
        schema = "at timestamp, d decimal(2,1), m map<long, array<long>>, v variant"
        table = freshlake.Table.create("table", schema)
        table.write([row])
        view = table.view()
        print(view.scan().to_dicts() == [row], "<td>1.5</td>" in table._repr_html_())

        for call in (view.scan().to_arrow, view.scan().to_polars, view.scan().to_pandas, view.lazy):
            try:
                call()
            except ModuleNotFoundError as error:
                print(str(error).split("`")[1])
    """
    installs = [f"pip install {name}" for name in ("pyarrow", "polars", "pandas", "polars")]
    assert run_python(script) == ["True True", *installs]


def test_no_library_is_imported_before_it_is_used(run_python):
    script = """
        import sys, freshlake

        table = freshlake.Table.create("table", "id long")
        table.write([{"id": 1}])
        table.view().scan().to_dicts()
        print(sorted({"pyarrow", "polars", "pandas", "numpy", "pyspark"} & sys.modules.keys()))
    """
    assert run_python(script) == ["[]"]


def test_polars_needs_no_pyarrow(run_python):
    script = """
        import sys

        sys.modules["pyarrow"] = None
        import freshlake, polars

        table = freshlake.Table.create("table", "id long")
        table.write(polars.DataFrame({"id": [1, 2]}))
        print(table.view().lazy().filter(polars.col("id") > 1).collect().rows())
    """
    assert run_python(script) == ["[(2,)]"]


def test_the_stubs_match_the_module(tmp_path):
    # Checking the other libraries' sources would take most of the time, and tell nothing.
    config = tmp_path / "mypy.ini"
    config.write_text(
        "[mypy]\n"
        "[mypy-pandas.*,polars.*,pyarrow.*,pyspark.*]\n"
        "follow_imports = skip\n"
        "ignore_missing_imports = true\n"
    )
    folder = os.path.dirname(os.path.dirname(os.path.abspath(freshlake.__file__)))
    result = subprocess.run(
        [sys.executable, "-m", "mypy.stubtest", "freshlake._native", "--mypy-config-file", config],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": folder},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("name", sorted(set(freshlake.__all__) - {"__version__"}))
def test_everything_public_has_a_docstring(name):
    item = getattr(freshlake, name)
    fields = getattr(item, "__dataclass_fields__", {})
    members = vars(item) if inspect.isclass(item) else []
    public = [member for member in members if not member.startswith("_") and member not in fields]

    # A dataclass without a docstring gets its signature as one.
    assert item.__doc__ and not item.__doc__.startswith(f"{name}(")
    assert [member for member in public if not getattr(item, member).__doc__] == []


def test_the_version_is_the_commands(run_command):
    assert freshlake.__version__ in run_command("--version").split()
