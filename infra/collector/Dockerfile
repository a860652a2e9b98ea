FROM ghcr.io/open-telemetry/opentelemetry-collector-releases/opentelemetry-collector:0.159.0
# The image holds only the collector, and a health check needs an HTTP client.
COPY --from=busybox:1.37.0-musl /bin/wget /wget
COPY --chmod=644 config.yaml /etc/otelcol/config.yaml
