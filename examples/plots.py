"""The figure that each example saves in the current directory."""

import contextlib

from matplotlib.figure import Figure


@contextlib.contextmanager
def saved(name, *titles):
    """Gives a panel for each title, side by side, and then writes them to `name`.png."""
    figure = Figure(figsize=(4.5 * len(titles), 3.6), layout="constrained")
    panels = figure.subplots(1, len(titles), squeeze=False)[0]
    for panel, title in zip(panels, titles, strict=True):
        panel.set_title(title)
    yield panels
    for panel in panels:
        if panel.get_legend_handles_labels()[0]:
            panel.legend()
    figure.savefig(f"{name}.png", dpi=110)
    print(f"saved {name}.png")
