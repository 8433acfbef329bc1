# The cluster's identity providers. Its directory is down.
apiVersion: hypershift.openshift.io/v1beta1
kind: HostedControlPlane
metadata: {name: acme, namespace: clusters-acme}
spec:
  configuration:
    oauth:
      identityProviders:
        - {name: sso, type: OpenID, openID: {issuer: "https://login.acme.example", ca: {name: idp-ca}}}
        - {name: staff, type: LDAP, ldap: {url: "ldaps://dc1.acme.example/OU=Head Office,DC=acme?uid", ca: {name: idp-ca}}}
        - {name: code, type: GitLab, gitlab: {url: "https://gitlab.acme.example", ca: {name: idp-ca}}}
