apiVersion: v1
kind: ConfigMap
metadata:
  name: twindex
data:
  job.toml: |
    source = "/data/photos"
    index = "/data/photos.twx"

    [cluster]
    scheduler = "tls://twindex-scheduler:8786"
  # The Secret `twindex-tls` is made by hand, as docs/operations.md shows.
  dask.yaml: |
    distributed:
      comm:
        require-encryption: true
        default-scheme: tls
        tls:
          ca-file: /etc/twindex-tls/tls.crt
          client: {cert: /etc/twindex-tls/tls.crt, key: /etc/twindex-tls/tls.key}
          scheduler: {cert: /etc/twindex-tls/tls.crt, key: /etc/twindex-tls/tls.key}
          worker: {cert: /etc/twindex-tls/tls.crt, key: /etc/twindex-tls/tls.key}
      scheduler:
        allowed-failures: 0
        http: {routes: []}
      worker:
        http: {routes: []}
---
# Holds the source and the index. With both in S3, drop this claim and its mounts.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: twindex-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 500Gi}
