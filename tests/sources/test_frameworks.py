import pytest

from infermeter.sources.frameworks import frameworks


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ("import torch, os\nfrom transformers import BertModel", ("torch", "transformers.BertModel")),
        ("def f():\n    import jax\ndef other():\n    import torch", ("jax",)),
        ("from library import layers", ("torch.nn",)),
        ("import os\nos.environ['OMP_NUM_THREADS'] = '1'\nimport torch", ()),
        ("import sys\nsys.path.insert(0, 'my-torch')\nimport torch", ()),
        ("def f(:", ()),
    ],
)
def test_only_what_a_factory_surely_imports_is_imported_ahead(tmp_path, source, found):
    (tmp_path / "library").mkdir()
    (tmp_path / "library" / "layers.py").write_text("from . import core")
    (tmp_path / "library" / "core.py").write_text("import torch.nn\nfrom . import layers")
    (tmp_path / "f.py").write_text(source)
    assert frameworks(f"{tmp_path}/f.py:f") == found
