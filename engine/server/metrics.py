"""The kernel's statistics and the server's own, for Prometheus."""

from collections.abc import Iterator
from itertools import accumulate

import prometheus_client
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response

from ..common.metrics import BOUNDS_S, Latency
from ..kernel import Kernel


class Metrics(Collector):
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._registry = prometheus_client.CollectorRegistry()
        self._registry.register(self)
        prometheus_client.ProcessCollector(registry=self._registry)
        self._requests = prometheus_client.Histogram(
            "missiond_request_seconds",
            "Time to answer a request of the API.",
            ["operation", "status"],
            buckets=BOUNDS_S,
            registry=self._registry,
        )

    def observe_request(self, operation: str, status: int, seconds: float) -> None:
        self._requests.labels(operation, status).observe(seconds)

    async def serve_metrics(self, _: Request) -> Response:
        text = prometheus_client.generate_latest(self._registry)
        return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")

    def collect(self) -> Iterator[Metric]:
        stats = self._kernel.stats()
        gauges = [
            ("projects", "Open projects.", stats.projects),
            ("open_missions", "Missions held in memory.", stats.open_missions),
            ("running_missions", "Missions that are running.", stats.running_missions),
            ("indexed_sessions", "Sessions in the index.", stats.indexed_sessions),
            ("mailbox_depth", "Messages that wait in actors' mailboxes.", stats.mailbox_depth),
            ("failing_actors", "Actors that keep crashing.", len(stats.failing)),
            ("outbox_pending", "Notifications that are stored and not yet sent.", stats.outbox_pending),
            ("outbox_age_seconds", "Age of the oldest of them.", stats.outbox_age_s),
            ("usage_cost_dollars", "What the missions of the open projects have cost.", stats.usage.cost),
            ("usage_tokens", "Tokens that they have used.", stats.usage.tokens),
            ("usage_cached_tokens", "The cached part of those tokens.", stats.usage.cached_tokens),
            ("usage_sessions", "Sessions that they have started.", stats.usage.sessions),
        ]
        for name, description, value in gauges:
            yield GaugeMetricFamily(f"missiond_{name}", description, value)

        runtimes = GaugeMetricFamily(
            "missiond_runtime_up", "Whether its event stream is up.", labels=["runtime"]
        )
        for name, is_up in stats.runtimes.items():
            runtimes.add_metric([name], is_up)
        yield runtimes
        yield CounterMetricFamily("missiond_actor_restarts", "Restarts of crashed actors.", stats.restarts)
        yield _build_histogram(
            "missiond_commit_seconds", "Time to commit to the journal.", stats.commit_latency
        )
        yield _build_histogram(
            "missiond_halt_seconds", "Time from a halt to its receipt.", stats.halt_latency
        )


def _build_histogram(name: str, description: str, latency: Latency) -> Metric:
    bounds = [*(str(float(bound)) for bound in BOUNDS_S), "+Inf"]
    buckets = list(zip(bounds, accumulate(latency.counts), strict=True))
    return HistogramMetricFamily(name, description, buckets, latency.total_s)
