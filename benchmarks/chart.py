"""A bar for each piece of work that has a speed to reach beside a peer."""

from pathlib import Path

from benchmarks.race import is_peer
from benchmarks.report import Report, show
from benchmarks.results import Line

OURS, MISSED, INK, FAINT = "#2a78b5", "#d9822b", "#222222", "#777777"


def draw(report: Report, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    lines = [line for line in report.lines if line.unit == "RT" and line.goal and is_peer(line.peer.name)]
    if not lines:
        return
    figure = Figure((9, 1.3 + 0.27 * len(lines)), layout="constrained")
    axes, places = figure.subplots(), range(len(lines))
    colours = [MISSED if line.verdict == "missed" else OURS for line in lines]
    axes.barh(places, [line.ratio for line in lines], 0.66, color=colours)
    musts = axes.scatter([line.goal.must for line in lines], places, 150, INK, "|", label="must reach")
    for place, line in enumerate(lines):
        end = max(line.ratio, line.goal.must), place
        axes.annotate(
            _caption(line), end, (6, 0), textcoords="offset points", va="center", size=8.5, color=INK
        )
    works = [line.work for line in lines]
    axes.set_yticks(places, [work if works.index(work) == n else "" for n, work in enumerate(works)], size=9)
    axes.set(
        xlim=(0, 1.75 * max(max(line.ratio, line.goal.must) for line in lines)), ylim=(len(lines) - 0.4, -0.6)
    )
    axes.axvline(1, color="white", linewidth=0.8)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.tick_params(left=False, labelsize=9)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.set_title("How many times quicker shardio is", loc="left", size=12, weight="bold")
    axes.set_xlabel(f"{report.hardware}; {report.corpora}", size=8, color=FAINT, loc="left")
    axes.legend(handles=[musts], loc="lower right", bbox_to_anchor=(1, 0.99), frameon=False, fontsize=9)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "shardio"}):
        figure.savefig(path, metadata={"Date": None})


def _caption(line: Line) -> str:
    speeds = f"{show(line.ours, '')} against {show(line.peer.value, 'RT')}"
    return f"{line.ratio:.1f}x {line.peer.name.split(',')[0]}  ({speeds})"
