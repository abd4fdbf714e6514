import importlib
import sys

import pytest

from silo.adapters.common import needing


@pytest.mark.parametrize(
    ("adapter", "package"), [("pylate", "pylate"), ("langchain", "langchain-core")]
)
def test_the_error_says_what_to_install(monkeypatch, adapter, package):
    module = package.replace("-", "_")
    for name in {module, *(name for name in sys.modules if name.startswith(f"{module}."))}:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, f"silo.adapters.{adapter}", raising=False)
    with pytest.raises(ModuleNotFoundError, match=f"`pip install {package}`"):
        importlib.import_module(f"silo.adapters.{adapter}")


def test_a_broken_install_keeps_its_own_error():
    with pytest.raises(ModuleNotFoundError, match="No module named 'absent'"), needing("pylate"):
        importlib.import_module("absent")
