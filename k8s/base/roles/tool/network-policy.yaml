# Tools act on what a model asks for, so they reach keryx's servers and the public web, and no more.
# Add a policy of your own for each internal service that a tool needs.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: keryx
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: tool}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 9464}]
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53}
        - {port: 5432}  # Postgres
        - {port: 6432}  # pgbouncer
        - {port: 9092, endPort: 9098}  # Kafka
        - {port: 4317, endPort: 4318}  # OTLP
    - ports: [{port: 443}]
      to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
