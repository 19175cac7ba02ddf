apiVersion: v1
kind: Service
metadata:
  name: twindex-scheduler
spec:
  selector: {app: twindex, role: scheduler}
  ports:
    - {name: dask, port: 8786}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: twindex-scheduler
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: twindex, role: scheduler}
  template:
    metadata:
      labels: {app: twindex, role: scheduler}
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
        - name: scheduler
          image: twindex:0.2.0
          command: [dask, scheduler]
          args: [--protocol=tls, --port=8786, --no-dashboard, "--dashboard-address=127.0.0.1:0"]
          env:
            - {name: DASK_CONFIG, value: /etc/twindex/dask.yaml}
          ports:
            - containerPort: 8786
          resources:
            requests: {cpu: "0.5", memory: 1Gi}
            limits: {cpu: "1", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/twindex, readOnly: true}
            - {name: tls, mountPath: /etc/twindex-tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: twindex}}
        - {name: tls, secret: {secretName: twindex-tls, defaultMode: 0440}}
        - {name: tmp, emptyDir: {sizeLimit: 2Gi}}
