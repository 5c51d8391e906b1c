import pytest

from generate import OUTPUTS
from tests.stack import ROOT


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_generated_file_is_current(name):
    assert (ROOT / name).read_text(encoding="utf-8") == OUTPUTS[name](), "run python -m generate"
