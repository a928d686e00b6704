"""How much there is to read: the source, the manual, and the code that one trial of a search runs.

python benchmarks/size.py [CHECKOUT]
"""

import contextlib
import sys
import tempfile
from pathlib import Path
from types import FrameType


def trace_a_trial(package: Path) -> tuple[int, int]:
    """Return how many of our files run a function, and how many of their frames lie on the loss."""
    from puelvis.cli.main import main

    files: set[str] = set()
    depth = 0

    def is_ours(frame: FrameType) -> bool:
        return frame.f_code.co_filename.startswith(str(package))

    def note(frame: FrameType, event: str, _: object) -> None:
        nonlocal depth
        if event != "call" or not is_ours(frame):
            return
        stack = [frame]
        while stack[-1].f_back:
            stack.append(stack[-1].f_back)
        if any(is_ours(each) and each.f_code.co_name == "<module>" for each in stack):
            return  # What runs while a module is imported is no part of the trial.
        files.add(frame.f_code.co_filename)
        in_step = any(each.f_code.co_name == "training_step" for each in stack)
        if in_step and frame.f_code.co_filename.endswith("losses.py"):
            depth = max(depth, sum(map(is_ours, stack)))

    def run(command: str) -> None:
        with contextlib.suppress(SystemExit), contextlib.redirect_stdout(sys.stderr):
            main(command.split())

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        run("synth data/barcelona --like barcelona --scale 0.005")
        run("tune --trials 1 --epochs 1 --dim 8 --seed 1")  # Imports all, and makes the databases.
        sys.setprofile(note)
        run("tune --trials 1 --epochs 1 --dim 8")
        sys.setprofile(None)
    return len(files), depth


def main(checkout: Path) -> None:
    sys.path.insert(0, str(checkout / "src"))
    source = list(checkout.glob("src/**/*.py"))
    lines = sum(len(path.read_text().splitlines()) for path in source)
    manual = [checkout / "README.md", *checkout.glob("docs/*.md")]
    words = sum(len(path.read_text().split()) for path in manual)
    files, depth = trace_a_trial(checkout / "src" / "puelvis")
    print(f"source: {lines:,} lines in {len(source)} files")
    print(f"manual: {words:,} words on {len(manual)} pages")
    print(f"one trial: {files} files, with the loss {depth} frames deep")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve() if sys.argv[1:] else Path(__file__).resolve().parents[1])
