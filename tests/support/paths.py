"""Where the tests find the repository's files."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
CAPTURES = ROOT / "tests" / "captures"
SHARED_DATA = ROOT.parent / "shared" / "data"
