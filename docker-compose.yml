# The whole stack on one machine. Its passwords are public, so every port is bound to loopback.
name: keryx

x-keryx: &keryx
  build: {context: ., dockerfile: infra/Dockerfile}
  env_file:
    - infra/compose.env
    - {path: keryx.env, required: false}
  volumes: [&app "${APP_DIR:-./examples}:/app:ro"]
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-often: &often {interval: 5s, timeout: 5s, retries: 12, start_period: 30s}

x-worker: &worker
  <<: *keryx
  init: true
  restart: unless-stopped
  stop_grace_period: 35s  # the drain, and then the hand-back
  healthcheck:
    <<: *often
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz')"]
  depends_on:
    migrate: {condition: service_completed_successfully}

x-model-worker: &model-worker
  <<: *worker
  depends_on:
    migrate: {condition: service_completed_successfully}
    gateway: {condition: service_healthy}
    model: {condition: service_healthy}

services:
  migrate:
    <<: *keryx
    command: [migrate]
    depends_on:
      kafka: {condition: service_healthy}
      postgres: {condition: service_healthy}

  keeper: {<<: *worker, command: [worker, --role, keeper]}
  planner: {<<: *model-worker, command: [worker, --role, planner]}
  executor: {<<: *model-worker, command: [worker, --role, executor]}
  evaluator: {<<: *model-worker, command: [worker, --role, evaluator]}

  tool:
    <<: *worker
    command: [worker, --role, tool]
    # The root for file tools. Any tool worker may run a job's next call, so all share it.
    volumes: [*app, "files:/files"]

  monitor: {<<: *worker, command: [monitor], volumes: []}

  api:
    <<: *worker
    command: [serve, --port, "8300", --host, 0.0.0.0]
    ports: ["127.0.0.1:8300:8300"]
    volumes: []
    healthcheck:
      <<: *often
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8300/readyz')"]

  gateway:
    <<: *worker
    command: [gateway, --config, /etc/keryx/gateway.toml, --port, "8400", --host, 0.0.0.0]
    env_file:
      - infra/compose.env
      - {path: keryx.env, required: false}
      - {path: infra/gateway.env, required: false}  # providers' keys, which no other service gets
    volumes: ["./infra/gateway.toml:/etc/keryx/gateway.toml:ro"]
    healthcheck:
      <<: *often
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8400/readyz')"]

  kafka:
    image: apache/kafka:4.2.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      <<: *often
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s  # each check starts a JVM
      timeout: 30s

  postgres:
    image: pgvector/pgvector:0.8.1-pg18
    restart: unless-stopped
    command: [postgres, -c, max_connections=300]
    ports: ["127.0.0.1:15432:5432"]  # 5432 is often taken
    volumes: ["postgres:/var/lib/postgresql"]
    shm_size: 256m
    environment: {POSTGRES_USER: keryx, POSTGRES_PASSWORD: keryx, POSTGRES_DB: keryx}
    healthcheck:
      <<: *often
      # Over TCP, because the image first runs a server that has only a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, keryx]

  model:
    image: ghcr.io/ggml-org/llama.cpp:server-b11718
    restart: unless-stopped
    command:
      - --hf-repo
      - bartowski/SmolLM2-1.7B-Instruct-GGUF:Q8_0
      - --alias
      - SmolLM2-1.7B-Instruct
      - --ctx-size
      - "8192"
      - --host
      - 0.0.0.0
      - --port
      - "8080"
    volumes: ["model:/root/.cache"]
    environment: {OMP_WAIT_POLICY: PASSIVE}
    healthcheck:
      <<: *often
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8080/health"]
      start_period: 60m  # it downloads 1.8 GB, once

  collector:
    build: infra/collector
    restart: unless-stopped
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    depends_on:
      jaeger: {condition: service_healthy}
    healthcheck:
      <<: *often
      test: [CMD, /wget, -q, -O, /dev/null, "http://127.0.0.1:13133/"]

  jaeger:
    image: quay.io/jaegertracing/jaeger:2.19.0
    restart: unless-stopped
    ports: ["127.0.0.1:16686:16686"]
    healthcheck:
      <<: *often
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:13133/status"]

  prometheus:
    image: quay.io/prometheus/prometheus:v3.13.1
    restart: unless-stopped
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --enable-feature=exemplar-storage
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./infra/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      <<: *often
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:13.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./infra/grafana/datasources.yml:/etc/grafana/provisioning/datasources/keryx.yml:ro
      - ./infra/grafana/provider.yml:/etc/grafana/provisioning/dashboards/keryx.yml:ro
      - ./infra/grafana/dashboards:/etc/grafana/keryx:ro
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Editor  # a viewer may not open traces in Explore
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/keryx/jobs.json
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      <<: *often
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

volumes:
  files:
  kafka:
  postgres:
  model:
  prometheus:
