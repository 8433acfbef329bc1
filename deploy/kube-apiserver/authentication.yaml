# For kube-apiserver's --authentication-config (Kubernetes 1.34 or later).
apiVersion: apiserver.config.k8s.io/v1
kind: AuthenticationConfiguration
jwt:
  - issuer:
      url: https://login.example.com
      audiences: [kubernetes]
      # Without this, the API server dials the issuer from its own network.
      egressSelectorType: cluster
    claimMappings:
      username: {claim: sub, prefix: "oidc:"}
