"""What an API server counts, for Prometheus. No label takes a value that a caller chose."""

import prometheus_client as prometheus

prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
registry = prometheus.CollectorRegistry()
prometheus.ProcessCollector(registry=registry)

requests = prometheus.Counter(
    "keryx_api_requests", "Requests, by how they ended.", ["route", "status"], registry=registry
)
reply_time = prometheus.Histogram(
    "keryx_api_reply_seconds", "Until a reply began.", ["route"], registry=registry
)
streams = prometheus.Gauge("keryx_api_streams", "Event streams that are open.", registry=registry)
