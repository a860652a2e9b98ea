apiVersion: 1
providers:
  - name: keryx
    folder: keryx
    type: file
    options: {path: /etc/grafana/keryx}
