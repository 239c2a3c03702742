import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import effselect

SCRIPT = """import effselect
run = effselect.select("a.csv", keep=0.1, hidden=[8, 8], ignore="id", retrain=False)
effselect.compare("a.csv", methods=["gain"], keep=["2%", 500], seeds=1)
effselect.interactions("a.csv", top=5, vocabulary=run)
effselect.export(run, "a.csv", to="onnx", out="folder")
effselect.select("a.csv", lable="click")  # wrong
effselect.select("a.csv", epochs="many")  # wrong
effselect.compare("a.csv", method="gain")  # wrong
"""


@pytest.mark.parametrize("name", ["select", "compress", "compare", "study", "interactions", "export", "inspect"])
def test_every_option_is_in_the_signature_and_the_docstring(name):
    function = getattr(effselect, name)
    parameters = inspect.signature(function).parameters.values()
    assert {"data", "config", "valid"} <= {parameter.name for parameter in parameters}
    for parameter in parameters:
        assert parameter.empty not in (parameter.annotation, parameter.default)
        assert f"\n    {parameter.name}: " in function.__doc__
    with pytest.raises(effselect.InputError, match="Did you mean 'valid'"):
        function(vallid="rows.csv")


def test_a_default_is_the_same_in_the_signature_and_the_help():
    assert inspect.signature(effselect.select).parameters["hidden"].default == (400, 400, 400)
    assert "widths. Default: 400,400,400." in effselect.select.__doc__


def test_a_type_checker_flags_wrong_options_alone(tmp_path, monkeypatch):
    pytest.importorskip("mypy")
    monkeypatch.setenv("MYPYPATH", str(Path(effselect.__file__).parents[1]))
    # Without the installed packages, mypy need not read PyTorch.
    command = [sys.executable, "-m", "mypy", "--no-site-packages", "--follow-imports=silent", "-c", SCRIPT]
    lines = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path).stdout.splitlines()
    flagged = {int(line.split(":")[1]) for line in lines if line.startswith("<string>") and ": error" in line}
    assert flagged == {number for number, line in enumerate(SCRIPT.splitlines(), 1) if line.endswith("# wrong")}
