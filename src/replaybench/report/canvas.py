"""What all figures share: one style, one colour per method, panels and a legend."""

import math
import textwrap
import warnings
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from replaybench.report.results import Result

COLOURS = {
    "er": "#0072b2",
    "er_ace": "#d55e00",
    "er_aml": "#009e73",
    "der_pp": "#cc79a7",
    "icarl": "#e69f00",
    "mir": "#56b4e9",
    "ss_il": "#7b3294",
    "gdumb": "#8c510a",
    "der_pp_ace": "#a50026",
    "finetune": "#b8b03a",
    "iid": "#8a8a8a",
    "iid_pp": "#4d4d4d",
    "iid_offline": "#000000",
    "er_cosine": "#1a2f5a",
    "er_ace_paper": "#f4a582",
    "er_aml_all": "#8fbc3f",
    "er_aml_triplet": "#00565a",
    "er_aml_triplet_all": "#66d1c1",
    "uniform": "#9e9e9e",
    "uniform_tuned": "#424242",
    "class_balanced": "#1f78b4",
    "cares": "#e31a1c",
    "cares_stream": "#e31a1c",
    "gcr": "#33a02c",
    "gcr_stream": "#33a02c",
    "kmeans": "#b15928",
    "kmeans_pixels": "#dfc27d",
    "herding": "#ff7f00",
    "gradient_matching": "#17becf",
    "ocs": "#f781bf",
    "bcsr": "#6a3d9a",
    "gss": "#bcbd22",
    **dict.fromkeys(("efc", "dietcl"), "#c51b7d"),
    **dict.fromkeys(("new_head", "diet_finetune", "finetune_host"), "#b8b03a"),
    **dict.fromkeys(("ewc", "diet_ewc"), "#35978f"),
    "lwf": "#5e3c99",
    "fetril": "#e08214",
    "feature_distillation": "#4393c3",
    "diet_er": "#0072b2",
    "diet_er_uniform": "#92c5de",
    "diet_er_ace": "#d55e00",
    "diet_gdumb": "#8c510a",
    "diet_two_stage": "#7fbc41",
    "linear_host": "#4477aa",
    "linear_host_full": "#66ccee",
    "replay_host": "#228833",
    "icarl_host": "#e69f00",
    "l2p": "#aa3377",
}
PANEL_INCHES = 3.2, 2.6


def set_style() -> None:
    settings = {"pdf.fonttype": 42, "text.parse_math": False, "grid.color": "0.92"}
    sns.set_theme("paper", "ticks", rc=settings | {"axes.grid": True, "axes.axisbelow": True})


def colour(result: Result) -> Any:
    """Any other method gets a hue from its name, so it too is the same in every figure."""
    name = result.cell.variant
    return COLOURS.get(name) or sns.husl_palette(1, h=zlib.crc32(name.encode()) / 2**32, l=0.55)[0]


def panels(count: int, across: int = 3, **options: Any) -> tuple[Figure, list[Axes]]:
    across = min(count, 2 if count == 4 and across == 3 else across)
    down = math.ceil(count / across)
    width, height = options.pop("inches", PANEL_INCHES)
    size = max(across * width, 5.2), max(down * height, 2.9) + 0.5
    figure = Figure(size, layout="constrained")
    axes = list(figure.subplots(down, across, squeeze=False, **options).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def band(axes: Axes, x: Sequence[float], rows: Any, result: Result, width: float = 1.1) -> None:
    """The mean of `rows`, one per seed, with its standard error. A gap in the data stays a gap."""
    values = np.array(rows, dtype=float)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # points that no seed, or one, has
        mean = np.nanmean(values, 0)
        error = np.nanstd(values, 0, ddof=1) / np.sqrt((~np.isnan(values)).sum(0))
    axes.plot(x, mean, color=colour(result), label=result.cell.label, linewidth=width)
    axes.fill_between(x, mean - error, mean + error, color=colour(result), alpha=0.2, linewidth=0)


def mark_switches(axes: Axes, steps: Sequence[float]) -> None:
    axes.grid(visible=False, axis="x")
    for step in steps:
        axes.axvline(step, color="0.75", linewidth=0.6, linestyle=":", zorder=0)


def save(figure: Figure, title: str, stem: Path) -> None:
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= {
            label: h for h, label in zip(handles, labels, strict=True) if label not in entries
        }
        if legend := axes.get_legend():
            legend.remove()
    if entries:
        room = figure.get_figwidth() / (0.55 + 0.065 * max(map(len, entries)))
        columns = math.ceil(len(entries) / math.ceil(len(entries) / max(1, int(room))))
        figure.legend(
            entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False
        )
    figure.suptitle(textwrap.fill(title, int(figure.get_figwidth() * 14)), fontsize="medium")
    sns.despine(figure)
    figure.savefig(f"{stem}.png", dpi=150, metadata={"Software": None})
    figure.set_layout_engine("none")
    figure.savefig(
        f"{stem}.pdf", metadata={"CreationDate": None, "Creator": None, "Producer": None}
    )
