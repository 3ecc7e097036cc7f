"""The keys of a study's tables and figures. docs/tables-figures.md describes them."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, model_validator

from replaybench.config.metrics import ALIASES
from replaybench.plan.values import NAME, Given, Metric
from replaybench.settings.options import BaseOptions

Inches = Annotated[float, Field(ge=1, le=20)]
Limits = Annotated[list[float | None], Field(min_length=2, max_length=2)]


class Table(BaseOptions):
    """A table of results, with a row for each method."""

    name: str = Field(default="results", pattern=NAME)
    columns: list[str] = ["buffer"]
    """Every other setting that varies makes rows."""
    metrics: list[Metric] = ["anytime_acc", "final_acc", "tflops", "memory_mb"]
    where: Given = {}
    spread: Literal["se", "sd"] = "se"
    """What follows the mean: the standard error, or the standard deviation over seeds."""
    bold: Literal["tied", "best", "none"] = "tied"
    """The best mean with those that tie with it, the best mean alone, or nothing."""
    caption: str | None = None
    label: str | None = Field(default=None, pattern=r"^[A-Za-z0-9:._-]+$")
    """For LaTeX's references. By default it is `tab:STUDY-NAME`."""
    headings: dict[str, str] = {}
    """Column names, by metric or setting."""

    @model_validator(mode="before")
    @classmethod
    def _use_aliases_as_headings(cls, given: Any) -> Any:
        """Head a column "Class-IL" or "Task-IL" if its metric was given by that name."""
        match given:
            case {"metrics": list(names)} if isinstance(given.get("headings", {}), dict):
                headings = {ALIASES[alias]: alias for alias in ALIASES if alias in names}
                for key, heading in given.get("headings", {}).items():
                    headings[ALIASES.get(key, key)] = heading
                return {**given, "headings": headings}
        return given


class Figure(BaseOptions):
    """A figure of one of the kinds in `config/figures.py`."""

    kind: str
    name: str | None = Field(default=None, pattern=NAME)
    x: str = "buffer"
    metrics: list[Metric] = ["final_acc"]
    where: Given = {}
    caption: str = ""
    """Shown below it on the web page and in report.pdf. The figure's own file has no title."""
    width: Literal["column", "text"] | Inches | None = None
    """By default, a figure of one panel is a column wide, and any other as wide as the text."""
    height: Inches | None = None
    xlabel: str | None = None
    ylabel: str | None = None
    xlim: Limits | None = None
    ylim: Limits | None = None
    smooth: PositiveInt | None = None
    """The points in a curve's moving average; 1 draws it raw. By default its length decides."""
