#!/usr/bin/env bash
# Starts the Compose stack, carries a job through it, and looks for that job in every other service.
set -euo pipefail
cd "$(dirname "$0")/.."

finds() {
    for _ in $(seq 60); do
        if grep --quiet "$1" <<<"$(curl --silent --globoff "$2")"; then return; fi
        sleep 2
    done
    echo "$2 never showed $1" >&2
    return 1
}

docker compose up --build --detach --wait
docker compose exec -T executor keryx doctor
docker compose exec -T tool touch /files/smoke
result="$(docker compose exec -T executor keryx run --json "What is 1234 * 5678, divided by 2?")"
echo "$result"
trace="$(jq --exit-status --raw-output 'select(.status == "completed").trace_id' <<<"$result")"

curl --silent --fail --oauth2-bearer public-compose-token http://127.0.0.1:8300/v1/jobs |
    jq --exit-status '.jobs[0].status == "completed"'
finds invoke_agent "http://127.0.0.1:16686/api/traces/$trace"
finds agent:default 'http://127.0.0.1:9090/api/v1/query?query=keryx_job_seconds_count>0'
finds answered 'http://127.0.0.1:9090/api/v1/query?query=keryx_gateway_calls_total>0'
finds counted 'http://127.0.0.1:9090/api/v1/query?query=keryx_monitor_events_total>0'
finds keryx_api_ 'http://127.0.0.1:9090/api/v1/query?query=keryx_api_streams'
finds keryx-jobs "http://127.0.0.1:3000/api/search"
finds keryx-keeper "http://127.0.0.1:3000/api/datasources/proxy/uid/jaeger/api/services"
