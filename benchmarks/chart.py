"""Draw the comparison. Each model gets a panel that shows each engine's speed relative to llama.cpp Q8_0."""

from pathlib import Path

BASELINE = "llama.cpp Q8_0"
COLOURS = ("#d9480f", "#1c4e80", "#6fa3d0", "#868e96", "#2b8a3e", "#8ccf98", "#f5a97f")


def draw(results: dict[str, dict[str, dict[str, float]]], path: Path) -> None:
    """`results[model][work][engine]` is a time in seconds."""
    import matplotlib

    matplotlib.use("svg")
    from matplotlib import pyplot

    pyplot.rcParams |= {"svg.fonttype": "none", "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}
    engines = list(dict.fromkeys(name for rows in results.values() for row in rows.values() for name in row))
    heights = [sum(len(row) + 1 for row in rows.values()) for rows in results.values()]
    figure, panels = pyplot.subplots(
        len(results),
        squeeze=False,
        sharex=True,
        height_ratios=heights,
        figsize=(8, 1.5 + sum(heights) / 7),
        layout="constrained",
    )
    handles = {}
    for [panel], (model, rows) in zip(panels, results.items(), strict=True):
        place, ticks = 0, []
        for row in rows.values():
            ticks.append(place + (len(row) - 1) / 2)
            for name, seconds in row.items():
                handles[name] = panel.barh(place, row[BASELINE] / seconds, 0.9, color=COLOURS[engines.index(name)])
                panel.bar_label(handles[name], fmt="%.2f", padding=2, fontsize=7)
                place += 1
            place += 1
        panel.set(yticks=ticks, yticklabels=list(rows), ylim=(place - 1, -1))
        panel.set_title(model, loc="left", fontweight="bold")
        panel.axvline(1, color="black", linewidth=0.5)
    panels[-1][0].set_xlabel(f"Speed, as a multiple of {BASELINE}")
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
