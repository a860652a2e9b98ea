apiVersion: v1
kind: Service
metadata:
  name: keryx
spec:
  ports:
    - {name: http, port: 8300}
