"""The counts of predictors and pools, as prometheus_client collects them."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from ...threadpool import ThreadPool

# The help for each key of a row in stats().
_GAUGES = {"queued": "that wait to start", "running": "that are under way"}
_COUNTERS = {
    "waiting_seconds": "Time that {} have waited to start",
    "running_seconds": "Time that {} have taken from start to end",
    "timed": "The {} whose times were counted",
    "joined": "The {} that were part of a batch",
    "batches": "Batches of {}",
}
_OUTCOMES = ("finished", "failed", "stopped", "cancelled", "expired", "shed", "refused")


class HasStats(Protocol):
    def stats(self) -> dict[str, Any]: ...


class MetricsCollector:
    """A collector to register with `prometheus_client`, which the extra `metrics` installs.

    `models` and `pools` give each predictor and pool the label that it is to have. `pools` is by default the shared
    one, as "shared". Both are read again at each scrape, so a model that is added to the dict later is collected too.
    """

    __module__ = "oarlock.runtime"

    def __init__(self, models: Mapping[str, HasStats], pools: Mapping[str, HasStats] | None = None) -> None:
        try:
            from prometheus_client import core
        except ImportError as error:
            raise ImportError(f"MetricsCollector needs the extra [metrics]: {error}") from error
        self._core, self._models = core, models
        self._pools = {"shared": ThreadPool.GetInstance()} if pools is None else pools

    def collect(self) -> Iterator[Any]:
        """The metric families, as of now."""
        yield from self._families("runs", "model", self._models)
        yield from self._families("tasks", "pool", self._pools)

    def _families(self, work: str, label: str, sources: Mapping[str, HasStats]) -> Iterator[Any]:
        gauge, counter, labels = self._core.GaugeMetricFamily, self._core.CounterMetricFamily, [label, "priority"]
        families: dict[str, Any] = {
            key: gauge(f"oarlock_{work}_{key}", f"The {work} {text}", labels=labels) for key, text in _GAUGES.items()
        }
        for key, text in _COUNTERS.items():
            families[key] = counter(f"oarlock_{work}_{key}", text.format(work), labels=labels)
        ended = counter(f"oarlock_{work}_ended", f"The {work} that ended in each way", labels=[*labels, "outcome"])
        for name, source in dict(sources).items():
            name = str(name).encode(errors="backslashreplace").decode()  # half a surrogate pair would fail the scrape
            for priority, row in source.stats()["priorities"].items():
                for key in families.keys() & row.keys():
                    families[key].add_metric([name, priority], row[key])
                for outcome in filter(row.__contains__, _OUTCOMES):
                    ended.add_metric([name, priority, outcome], row[outcome])
        return (family for family in (*families.values(), ended) if family.samples)
