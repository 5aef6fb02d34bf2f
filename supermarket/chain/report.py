"""What each stage of a chain cost and bought, as a table and a plot."""

import json
from dataclasses import dataclass
from pathlib import Path

from supermarket.chain.planning import PlannedStage
from supermarket.compression.pruning import count_flops
from supermarket.compression.stage import Deployed
from supermarket.engine.checkpoints.loading import build_model, read_checkpoint
from supermarket.engine.run_folder import BEST, METRICS
from supermarket.evaluation.plots import figure_at


@dataclass(frozen=True)
class Row:
    """A stage's ``accuracy`` from 0 to 1 and its work for one input, and its export's size and latency if any."""

    stage: str
    epochs: int
    accuracy: float
    gflops: float
    size_mb: float | None = None
    latency_ms: float | None = None


@dataclass(frozen=True)
class Report:
    """A row for each stage of a chain, and a last one for its export, which ``runs_on`` a back end, if there is one.

    A row's ``accuracy`` is ``metric`` on the validation split. FLOPs and latency are for one input of ``input_wh``.
    """

    metric: str
    input_wh: tuple[int, int]
    runs_on: str | None
    rows: list[Row]

    @property
    def drop(self) -> float:
        """The accuracy that the last row has lost against the first."""
        return self.rows[0].accuracy - self.rows[-1].accuracy

    def _columns(self) -> dict[str, tuple[str, str]]:
        """Each field's heading and format."""
        columns = {"accuracy": (self.metric, ".4f"), "gflops": ("GFLOPs", ".2f")}
        if self.runs_on:
            columns |= {"size_mb": ("Size, MB", ".2f"), "latency_ms": ("Latency, ms", ".1f")}
        return columns

    def _conditions(self) -> str:
        width, height = self.input_wh
        conditions = f"For an input of {width}x{height}"
        return f"{conditions}, under {self.runs_on}" if self.runs_on else conditions

    def table(self) -> str:
        """Return the rows as text for a terminal."""
        columns = self._columns()
        width = max(len(row.stage) for row in self.rows) + 2
        lines = ["Stage".ljust(width) + "Epochs" + "".join(f"{heading:>13}" for heading, _ in columns.values())]
        for row in self.rows:
            cells = "".join(f"{getattr(row, name):>13{style}}" for name, (_, style) in columns.items())
            lines.append(f"{row.stage:<{width}}{row.epochs or '':>6}{cells}")
        return "\n".join([*lines, f"{self._conditions()}."])

    def plot(self, path: Path) -> None:
        """Draw a bar chart of each column into the picture file at ``path``."""
        columns = self._columns()
        with figure_at(path, 1 + 3 * len(columns), 1.5 + 0.4 * len(self.rows)) as figure:
            panels = figure.subplots(1, len(columns), sharey=True)
            for axes, (name, (heading, style)) in zip(panels, columns.items(), strict=True):
                bars = axes.barh(range(len(self.rows)), [getattr(row, name) for row in self.rows])
                bars[-1].set_color("C1")
                axes.bar_label(bars, fmt=f"{{:{style}}}", padding=3)
                axes.set(title=heading)
                axes.margins(x=0.3)
            panels[0].set_yticks(range(len(self.rows)), [row.stage for row in self.rows])
            panels[0].invert_yaxis()
            figure.supxlabel(self._conditions(), size="medium")


def row_of(stage: PlannedStage, metric: str, input_wh: tuple[int, int]) -> Row:
    """Return a finished stage's row, without size and latency. Its FLOPs are for one input of ``input_wh`` pixels."""
    best = stage.folder / BEST
    flops = count_flops(Deployed(build_model(read_checkpoint(best), best)), *input_wh)
    metrics = json.loads((stage.folder / METRICS).read_bytes())
    return Row(stage.name, stage.epochs, metrics[metric], flops / 1e9)
