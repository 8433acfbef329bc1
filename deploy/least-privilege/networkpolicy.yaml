# For the control plane's namespace. It keeps the whole OAuth pod out of the management cluster's private networks.
# Add its proxy and any private cloud endpoints. Policies add up, and HyperShift's own "management-kas" allows more.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: kegress-egress
spec:
  podSelector:
    matchLabels: {app: oauth-openshift}
  policyTypes: [Egress]
  egress:
    # The Konnectivity server and the API server.
    - to: [{podSelector: {}}]
    - to:
        - namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: In, values: [openshift-dns, kube-system]}
      ports: [{protocol: UDP, port: 53}, {protocol: TCP, port: 53}, {protocol: UDP, port: 5353}, {protocol: TCP, port: 5353}]
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16, 100.64.0.0/10, 169.254.0.0/16, 168.63.129.16/32]
        - ipBlock: {cidr: "2000::/3"}
