"""Rewrite the generated files that are stale, and name them."""

from generate import OUTPUTS
from tests.stack import ROOT

for name, render in OUTPUTS.items():
    path, text = ROOT / name, render()
    if not path.exists() or path.read_text(encoding="utf-8") != text:
        path.write_text(text, encoding="utf-8")
        print(name)
