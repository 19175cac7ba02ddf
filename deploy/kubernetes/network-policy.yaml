# A Dask port runs any code sent to it, so only twindex's own pods may reach one.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: twindex
spec:
  podSelector:
    matchLabels: {app: twindex}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: twindex}
  egress:
    - to:
        - podSelector:
            matchLabels: {app: twindex}
    # DNS, and S3 over HTTPS.
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
        - {port: 443, protocol: TCP}
