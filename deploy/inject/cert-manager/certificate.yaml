# The CA outlives many certificates, so a renewal needs no new bundle in the API server.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: kegress-self-signed, namespace: kegress}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: kegress-ca, namespace: kegress}
spec:
  isCA: true
  commonName: kegress-ca
  duration: 87600h
  secretName: kegress-ca
  issuerRef: {name: kegress-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: kegress-ca, namespace: kegress}
spec:
  ca: {secretName: kegress-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: kegress-inject, namespace: kegress}
spec:
  dnsNames: [kegress-inject.kegress.svc]
  secretName: kegress-inject-tls
  issuerRef: {name: kegress-ca}
