apiVersion: apps/v1
kind: Deployment
metadata:
  name: twindex-worker
spec:
  replicas: 8
  selector:
    matchLabels: {app: twindex, role: worker}
  template:
    metadata:
      labels: {app: twindex, role: worker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: twindex:0.2.0
          command: [dask, worker, "tls://twindex-scheduler:8786"]
          # The pod's limit bounds memory. At its own limit Dask would pause a worker, perhaps for good.
          args: [--nthreads=1, --memory-limit=0, --no-dashboard, "--dashboard-address=127.0.0.1:0"]
          env:
            - {name: DASK_CONFIG, value: /etc/twindex/dask.yaml}
          envFrom:
            - secretRef: {name: twindex-s3, optional: true}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {cpu: "1", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/twindex, readOnly: true}
            - {name: tls, mountPath: /etc/twindex-tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: data, mountPath: /data}
      volumes:
        - {name: config, configMap: {name: twindex}}
        - {name: tls, secret: {secretName: twindex-tls, defaultMode: 0440}}
        - {name: tmp, emptyDir: {sizeLimit: 2Gi}}
        - {name: data, persistentVolumeClaim: {claimName: twindex-data}}
