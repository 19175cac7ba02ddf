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
    # EKS Pod Identity: the agent on the pod's own node.
    - to:
        - ipBlock: {cidr: 169.254.170.23/32}
        - ipBlock: {cidr: "fd00:ec2::23/128"}
      ports:
        - {port: 80, protocol: TCP}
    # GKE Workload Identity: the metadata server.
    - to:
        - ipBlock: {cidr: 169.254.169.252/32}
      ports:
        - {port: 988, protocol: TCP}
    # On Dataplane V2, GKE needs this rule too. Elsewhere that address hands out the node's own credentials.
    # - to:
    #     - ipBlock: {cidr: 169.254.169.254/32}
    #   ports:
    #     - {port: 80, protocol: TCP}
