# The server has an `app` label of its own, so the network policy of the Dask ports does not admit it.
apiVersion: v1
kind: Service
metadata:
  name: twindex-server
spec:
  selector: {app: twindex-server}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: twindex-server
spec:
  replicas: 2
  selector:
    matchLabels: {app: twindex-server}
  template:
    metadata:
      labels: {app: twindex-server}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # No fsGroup, which would have the kubelet change the owner of the index's files.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: twindex:0.2.0
          command: [twindex, serve, /data/photos.twx]
          # Add an --allow-host for each other name that clients use, such as an Ingress's.
          args:
            - --host=0.0.0.0
            - --port=8000
            - --token-file=/etc/twindex-token/token
            - --allow-host=twindex-server
            - --cache-mb=2000
          envFrom:
            - secretRef: {name: twindex-s3, optional: true}
          ports:
            - {name: http, containerPort: 8000}
          # The first start compiles the search kernels.
          startupProbe:
            httpGet: {path: /api/health, port: http}
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /api/health, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /api/health, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # The Service takes a moment to stop sending requests to a pod that is ending.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {cpu: "2", memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: token, mountPath: /etc/twindex-token, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: data, mountPath: /data, readOnly: true}
      volumes:
        # Made by hand, as docs/server.md shows.
        - {name: token, secret: {secretName: twindex-token}}
        - {name: tmp, emptyDir: {sizeLimit: 2Gi}}
        - {name: data, persistentVolumeClaim: {claimName: twindex-data, readOnly: true}}
---
# Anyone may reach the HTTP port, which needs the token. The server may reach what network-policy.yaml lets
# the nightly job reach, apart from the Dask cluster; that file explains each rule.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: twindex-server
spec:
  podSelector:
    matchLabels: {app: twindex-server}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - {port: 8000, protocol: TCP}
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
        - {port: 443, protocol: TCP}
    - to:
        - ipBlock: {cidr: 169.254.170.23/32}
        - ipBlock: {cidr: "fd00:ec2::23/128"}
      ports:
        - {port: 80, protocol: TCP}
    - to:
        - ipBlock: {cidr: 169.254.169.252/32}
      ports:
        - {port: 988, protocol: TCP}
