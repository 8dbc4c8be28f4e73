"""Fails on an include that runs the wrong way, an engine's name in proxy/, and a crowded folder. Run it in the root."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

# Each may include those before it.
FOLDERS = ("base", "transcript", "config", "telemetry", "router", "workers", "proxy", "tools")
PROXY_FOLDERS = (
    "http",
    "report",
    "doctor",
    "access",
    "models",
    "replicas",
    "request",
    "hosts",
    "turn",
    "api",
    "admin",
    "",
)
# Any other folder of workers/ is an engine's, and only the list of engines may look into it.
SHARED_BY_ENGINES = ("", "calls", "install", "launch", "remote", "snapshots")
ENGINE_LIST = Path("workers/engine_kinds.cpp")
# A host is warmline too, so proxy/ shares these with its folder.
HOST_PROTOCOL = {Path("workers/host") / name for name in ("protocol.hpp", "handover.hpp", "conversation_copy.hpp")}
MAX_FILES = 32

INCLUDE = re.compile(r'\s*#\s*include\s*"([^"]+)"')
ENGINE_NAME = re.compile(r"llama|vllm|sglang|lucebox|tensorfold|\bds4\b", re.IGNORECASE)


def place_of(path: Path) -> tuple[str, str]:
    return path.parts[0], path.parts[1] if len(path.parts) > 2 else ""


def objection(source: Path, header: Path) -> str | None:
    (folder, inner), (other, other_inner) = place_of(source), place_of(header)
    if other not in FOLDERS or ".." in header.parts:
        return "an include names its file from the project's root, in one of the source folders"
    if FOLDERS.index(other) > FOLDERS.index(folder):
        return f"{folder}/ must not depend on {other}/"
    if folder == other == "proxy":
        if not {inner, other_inner} <= set(PROXY_FOLDERS):
            return "a new folder of proxy/ needs its place in scripts/check_includes.py"
        if PROXY_FOLDERS.index(other_inner) > PROXY_FOLDERS.index(inner):
            return f"proxy/{inner}/ must not depend on proxy/{other_inner}"
    is_foreign = (folder, inner) != (other, other_inner) and source != ENGINE_LIST
    is_shared = other_inner in SHARED_BY_ENGINES or (folder == "proxy" and header in HOST_PROTOCOL)
    if other == "workers" and is_foreign and not is_shared:
        return f"workers/{other_inner}/ is reached only through workers/engine.hpp"
    return None


def findings(source: Path) -> Iterator[str]:
    for number, line in enumerate(source.read_text(encoding="utf-8").splitlines(), 1):
        include = INCLUDE.match(line)
        if include and (reason := objection(source, Path(include[1]))):
            yield f"{source}:{number}: {reason}"
        elif source.parts[0] == "proxy" and (name := ENGINE_NAME.search(line)):
            yield f"{source}:{number}: proxy/ must name no engine, but here is {name[0]}"


def main() -> int:
    sources = sorted(path for folder in FOLDERS for path in Path(folder).rglob("*.[ch]pp"))
    found = [finding for source in sources for finding in findings(source)]
    sizes = Counter(source.parent for source in sources)
    found += [
        f"{folder}/ has {size} files, and may have {MAX_FILES}" for folder, size in sizes.items() if size > MAX_FILES
    ]
    for finding in found:
        print(finding)
    return 1 if found or not sources else 0


if __name__ == "__main__":
    sys.exit(main())
