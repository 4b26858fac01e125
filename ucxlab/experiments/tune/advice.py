"""What the tuner found, and how it is put into words."""

from dataclasses import KW_ONLY, dataclass, field

import pandas as pd

from ucxlab.experiments.results.stats import Interval
from ucxlab.units import format_size, format_time


@dataclass(frozen=True, repr=False)
class Advice:
    """The tuner's advice.

    Attributes:
        settings: What to set, without the `UCX_` prefix. Empty if nothing beats the defaults beyond noise.
        gain: Speed-up over all the sizes, with its interval, from the confirming runs. None with no settings.
        unconfirmed: Settings that look faster, but not beyond the noise, with their gain. Otherwise None.
        sizes: A row per size: `nbytes`, `weight`, UCX's choice (`default_protocol`, `default_ns`), the best
            forced one (`best_protocol`, `best_ns`), and, if there are settings, `tuned_protocol`, `tuned_ns`
            and `speedup`.
        crossovers: A row per change of protocol: `source` (UCX or measured), `protocol_below`,
            `protocol_above`, and the measured sizes on either side, `low_nbytes` and `high_nbytes`.
        ucx: With a trace, the version and file of the UCX that was measured.
        baseline: The settings taken from the trace. They are in force in every run, "default" ones too.
        caveats: How the measurement differs from the traced run.
    """

    settings: dict[str, str]
    gain: Interval | None
    unconfirmed: tuple[dict[str, str], Interval] | None
    sizes: pd.DataFrame
    crossovers: pd.DataFrame
    _: KW_ONLY
    ucx: str | None = None
    baseline: dict[str, str] = field(default_factory=dict)
    caveats: list[str] = field(default_factory=list)

    @property
    def worst_loss(self) -> float | None:
        """How much slower the worst size became, as a fraction: 0 if none did, None with no settings."""
        return max(0.0, float(1 / self.sizes["speedup"].min() - 1)) if self.settings else None

    def exports(self) -> str:
        """The settings as lines for a shell."""
        return "".join(f"export UCX_{name}={value}\n" for name, value in self.settings.items())

    def __repr__(self) -> str:
        return "\n\n".join(filter(None, [self._conditions(), self._table(), self._changes(), self._advice()]))

    def _conditions(self) -> str | None:
        under = f"the trace's {_names(self.baseline)}" if self.baseline else "default settings"
        return self.ucx and "\n".join([f"Measured on {self.ucx}, with {under}.", *self.caveats])

    def _table(self) -> str:
        shown = {"size": self.sizes["nbytes"].map(format_size)}
        for name in self.sizes.columns[2:]:
            spell = format_time if name.endswith("_ns") else "{:.2f}".format if name == "speedup" else str
            heading = name.replace("_protocol", "").replace("_ns", " time")
            shown[heading] = self.sizes[name].map(spell, na_action="ignore").fillna("-")
        return pd.DataFrame(shown).to_string(index=False)

    def _changes(self) -> str:
        lines = []
        for source, title in (("UCX", "UCX changes protocol"), ("measured", "The fastest protocol changes")):
            changes = [
                f"\n  from {row['protocol_below']} to {row['protocol_above']} between "
                f"{format_size(row['low_nbytes'])} and {format_size(row['high_nbytes'])}"
                for row in self.crossovers[self.crossovers["source"] == source].to_dict("records")
            ]
            lines.append(title + ("".join(changes) or " nowhere in this range."))
        return "\n".join(lines)

    def _advice(self) -> str:
        rival = "the trace's settings" if self.baseline else "UCX's defaults"
        if self.unconfirmed:
            settings, gain = self.unconfirmed
            return (
                f"Nothing beats {rival} beyond noise here, but the noise is large: {_names(settings)} "
                f"looks {speed(gain)}.\nQuieten the machine or raise `repeats`, and tune again."
            )
        if not self.gain:
            return f"Nothing beats {rival} beyond noise here. Keep them."
        kept = ", on top of the trace's settings" if self.baseline else ""
        worst = self.sizes["nbytes"].iloc[int(self.sizes["speedup"].argmin())]
        loss = f"{self.worst_loss:.0%}, at {format_size(worst)}" if self.worst_loss else "none"
        return (
            f"Recommended{kept}: {_names(self.settings)}\n"
            f"Gain in fresh runs: {speed(self.gain)}. Worst loss: {loss}.\n"
            "The settings also apply to other sizes and transports, which were not measured."
        )


def _names(settings: dict[str, str]) -> str:
    return " ".join(f"UCX_{name}={value}" for name, value in settings.items())


def speed(gain: Interval) -> str:
    return f"{gain.estimate:.2f} times as fast ({gain.low:.2f} to {gain.high:.2f})"
