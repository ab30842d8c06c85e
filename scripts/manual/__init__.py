"""The generated parts of the manual. `make docs` writes them, and a test keeps them current."""

from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
