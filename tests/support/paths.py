"""Where the tests find the repository's files."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
CAPTURES = ROOT / "tests" / "captures"  # telemetry recorded from real agent frameworks
SHARED_DATA = ROOT.parent / "shared" / "data"  # public data sets; tests that need them skip without them
