"""Where our step's time goes, from `jax.profiler`."""

import collections
import gzip
import re
import tempfile
from pathlib import Path
from typing import Any

import jax

from benchmarks.timing.cases import Workload

ROWS = 60


def write_profile(workload: Workload, stem: Path, steps: int) -> None:
    """Writes `stem`.txt, the kernels by total time, and `stem`.hlo.gz, the optimised program."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    hlo = workload.hlo()
    Path(f"{stem}.hlo.gz").write_bytes(gzip.compress(hlo.encode()))
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            workload.run(steps)
        data = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    sources = dict(re.findall(r'^\s*(?:ROOT )?%?([\w.-]+) = .*?op_name="([^"]*)"', hlo, re.MULTILINE))
    Path(f"{stem}.txt").write_text(_table(_kernels(data), sources, steps))


def _kernels(data: jax.profiler.ProfileData) -> list[tuple[str, str, float]]:
    """Each launch's name, HLO instruction and milliseconds: on the first GPU, or else on the CPU."""

    def instruction(event: Any) -> str:
        return str(dict(event.stats).get("hlo_op", "")).partition("__onednn")[0]

    if gpus := sorted((plane for plane in data.planes if plane.name.startswith("/device:GPU")), key=lambda p: p.name):
        streams = (line for line in gpus[0].lines if "Stream" in line.name)  # The other lines summarise these.
        return [(event.name, instruction(event), event.duration_ns / 1e6) for line in streams for event in line.events]
    # A CPU kernel's event ends once it has handed its work to the threads, so it is charged until the next one starts.
    events = (event for plane in data.planes for line in plane.lines for event in line.events)
    launches = sorted(filter(instruction, events), key=lambda event: event.start_ns)
    ends = [event.start_ns for event in launches[1:]] + [launches[-1].end_ns]
    return [(e.name, instruction(e), (end - e.start_ns) / 1e6) for e, end in zip(launches, ends, strict=True)]


def _table(launches: list[tuple[str, str, float]], sources: dict[str, str], steps: int) -> str:
    total = sum(ms for _, _, ms in launches)
    lines = [f"{total / steps:.3f} ms in {len(launches) / steps:.0f} launches per step"]
    for title, pattern, rows in (("kernel", "$^", ROWS), ("family", r"[_.\d]+$|^.*__(?=onednn)", ROWS // 2)):
        groups = collections.defaultdict(list)
        for name, instruction, ms in launches:
            groups[re.sub(pattern, "", name)].append((ms, instruction))
        times = collections.Counter({name: sum(ms for ms, _ in group) for name, group in groups.items()})
        lines += ["", f" ms/step  share  count  {title} | its slowest instruction | that one's source"]
        for name, ms in times.most_common(rows):
            slowest, count = max(groups[name])[1], len(groups[name]) / steps
            source = sources.get(slowest, "")[-90:]
            lines.append(f"{ms / steps:8.3f} {ms / total:6.1%} {count:6.0f}  {name[:110]} | {slowest} | {source}")
    return "\n".join(lines) + "\n"
