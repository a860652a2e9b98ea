global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: keryx
    # By DNS, so that `docker compose up --scale` adds targets.
    dns_sd_configs:
      - names: [keeper, planner, executor, tool, evaluator, monitor]
        type: A
        port: 9464
        refresh_interval: 10s
      - names: [gateway]
        type: A
        port: 8400
        refresh_interval: 10s
      - names: [api]
        type: A
        port: 8300
        refresh_interval: 10s
