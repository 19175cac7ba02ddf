apiVersion: batch/v1
kind: CronJob
metadata:
  name: twindex
spec:
  schedule: "30 2 * * *"
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  jobTemplate:
    spec:
      # A second try goes on from where the first stopped, once that has ended.
      backoffLimit: 2
      podReplacementPolicy: Failed
      activeDeadlineSeconds: 72000
      template:
        metadata:
          labels: {app: twindex, role: driver}
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 60
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            fsGroup: 10001
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: driver
              image: twindex:0.2.0
              command: [twindex, run, /etc/twindex/job.toml, --gc, --json]
              env:
                - {name: DASK_CONFIG, value: /etc/twindex/dask.yaml}
              envFrom:
                - secretRef: {name: twindex-s3, optional: true}
              resources:
                requests: {cpu: "1", memory: 4Gi}
                limits: {cpu: "2", memory: 8Gi}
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
