"""Renders results as Markdown tables and as an SVG chart."""

from dataclasses import dataclass
from html import escape

Metrics = dict[str, float]

# The column heading and format string of each metric.
COLUMNS = {
    "per_cpu_s": ("records per CPU-second", "{:,.0f}"),
    "per_s": ("records per second", "{:,.0f}"),
    "cpu_s": ("CPU-seconds", "{:.2f}"),
    "rss_mb": ("peak memory", "{:,.0f} MiB"),
    "p50_ms": ("p50", "{:.1f} ms"),
    "p99_ms": ("p99", "{:.1f} ms"),
    "busy_percent": ("share of a core", "{:.1f}%"),
    "idle_percent": ("when idle", "{:.2f}%"),
    "server_percent": ("server's share of a core", "{:.0f}%"),
    "restart_s": ("restart with its directory", "{:.2f} s"),
    "restored_per_s": ("entries restored per second without it", "{:,.0f}"),
    "restore_rss_mb": ("peak memory of that restore", "{:,.0f} MiB"),
    "connections": ("connections", "{:.0f}"),
}
RATIO_METRICS = ("per_cpu_s", "per_s", "cpu_s", "p99_ms")


@dataclass(frozen=True)
class ResultTable:
    """The first row is the baseline for ratios."""

    title: str
    rows: dict[str, Metrics]
    # If true, ratios are baseline / row instead of row / baseline.
    invert_ratios: bool

    def compute_ratios(self) -> dict[str, Metrics]:
        (_, baseline), *other_rows = self.rows.items()
        exponent = -1 if self.invert_ratios else 1
        return {
            name: {key: (row[key] / baseline[key]) ** exponent for key in row if key in RATIO_METRICS}
            for name, row in other_rows
        }

    def to_json(self) -> dict[str, object]:
        return {"title": self.title, "figures": self.rows, "ratios": self.compute_ratios()}

    def render_markdown(self) -> str:
        (baseline, metrics), ratios = next(iter(self.rows.items())), self.compute_ratios()
        columns = [["", *self.rows]]
        for key in metrics:
            heading, template = COLUMNS[key]
            columns.append([heading, *(template.format(row[key]) for row in self.rows.values())])
            if key in RATIO_METRICS:
                heading = f"{baseline}'s ratio" if self.invert_ratios else f"ratio to {baseline}"
                columns.append([heading, "", *(f"{row[key]:.2f}" for row in ratios.values())])
        header, *body = (f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True))
        return "\n".join([f"### {self.title}", "", header, "|---" * len(columns) + "|", *body])


def render_chart(table: ResultTable) -> str:
    """Renders a bar chart of records per CPU-second, with a transparent background for light and dark themes."""
    baseline_name = next(iter(table.rows))
    rates = sorted(((row["per_cpu_s"], name) for name, row in table.rows.items()), reverse=True)
    left_margin, max_bar_width, row_height, grey, blue = 116, 400, 32, "#747d88", "#2f7de1"
    width, height, title = (
        left_margin + max_bar_width + 84,
        32 + row_height * len(rates),
        "Records per CPU-second, Kafka to Kafka",
    )
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        f' role="img" font-family="system-ui, sans-serif" font-size="14" fill="{grey}">',
        f"<title>{title}</title>",
        f'<text x="{left_margin}" y="16" font-weight="600">{title}</text>',
    ]
    for index, (rate, name) in enumerate(rates):
        top, bar_width = 32 + row_height * index, round(max_bar_width * rate / rates[0][0])
        style = f' fill="{blue}" font-weight="600"' if name == baseline_name else ""
        lines.append(
            f'<g{style}><text x="{left_margin - 10}" y="{top + 16}" text-anchor="end">{escape(name)}</text>'
            f'<rect x="{left_margin}" y="{top}" width="{bar_width}" height="22" rx="3"/>'
            f'<text x="{left_margin + bar_width + 8}" y="{top + 16}">{round(rate, -3):,.0f}</text></g>'
        )
    return "\n".join([*lines, "</svg>\n"])
