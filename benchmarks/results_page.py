"""Runs benchmarks, and replaces their sections of docs/results.md. Use an idle machine."""

import ast
import re
import subprocess
import sys
from argparse import ArgumentParser
from pathlib import Path

from fruit_perception.util.files import write_atomically
from fruit_perception.util.threads import count_usable_cores

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/results.md"
INTRODUCTION = """\
# Results

`make bench` writes this page, and `bash benchmarks/run.sh NAME [-- OPTIONS]` one section of it.
[measuring.md](measuring.md) has the scoring rules, the peer and the data.
"""
FIRST_SECTIONS = ("real_frames", "fruit_net", "bags", "camera_faults", "methods")
PEER_IMPORTS = re.compile(r"benchmarks\.peer|ximgproc|openvino")


def find_benchmarks() -> dict[str, str]:
    """Return the source of each benchmark that has a `main`, by name."""
    sources = {path.stem: path.read_text("utf-8") for path in sorted(ROOT.glob("benchmarks/*.py"))}
    return {
        name: text for name, text in sources.items() if "\ndef main" in text and name != Path(__file__).stem
    }


def run_benchmark(name: str, source: str, options: list[str]) -> str | None:
    """Run a benchmark and return its section, or None if it was skipped for lack of data."""
    python = str(ROOT / ".venv-peer/bin/python") if PEER_IMPORTS.search(source) else sys.executable
    arguments = ["-m", f"benchmarks.{name}", *options]
    output = subprocess.run(
        [python, *arguments], cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    print(f"## {name}\n{output}", flush=True)
    if output.startswith("Skipped"):
        return None
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = f"{count_usable_cores()} cores of {processor[1] if processor else 'an unknown processor'}"
    description = ast.get_docstring(ast.parse(source))
    return (
        f"## {name}\n\n{description}\n\n`python {' '.join(arguments)}`, on {machine}:\n\n{output.strip()}\n"
    )


def write_section(name: str, section: str) -> None:
    """Add `section` to the page, in place of the benchmark's earlier one."""
    text = PAGE.read_text("utf-8") if PAGE.exists() else ""
    sections = {
        match[1]: match[0].rstrip() + "\n"
        for match in re.finditer(r"^## (\w+)\n.*?(?=^## |\Z)", text, re.M | re.S)
    }
    sections[name] = section
    names = [each for each in dict.fromkeys([*FIRST_SECTIONS, *sorted(sections)]) if each in sections]
    with write_atomically(PAGE) as temporary_path:
        temporary_path.write_text("\n".join([INTRODUCTION, *map(sections.get, names)]), "utf-8")


def main() -> None:
    benchmarks, arguments = find_benchmarks(), sys.argv[1:]
    separator = arguments.index("--") if "--" in arguments else len(arguments)
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(benchmarks), help="all by default")
    for name in parser.parse_args(arguments[:separator]).names or benchmarks:
        if section := run_benchmark(name, benchmarks[name], arguments[separator + 1 :]):
            write_section(name, section)


if __name__ == "__main__":
    main()
