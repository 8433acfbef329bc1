# A control plane that has no node, and no Konnectivity, yet.
apiVersion: v1
kind: Namespace
metadata:
  name: clusters-new
  labels: {hypershift.openshift.io/hosted-control-plane: "true"}
  annotations: {kegress-settings: "cloud-controllers: [aws]"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: aws-cloud-controller-manager, namespace: clusters-new}
spec:
  selector: {matchLabels: {app: cloud-controller-manager}}
  template:
    metadata: {labels: {app: cloud-controller-manager}}
    spec:
      containers:
        - name: cloud-controller-manager
          image: registry.test/standin:v1
          command: [/bin/aws-cloud-controller-manager]
          env:
            - {name: HTTPS_PROXY, value: "http://10.77.0.1:3128"}
            - {name: AWS_EC2_METADATA_DISABLED, value: "true"}
            - {name: AWS_REGION, value: eu-west-1}
            - {name: AWS_ROLE_ARN, value: "arn:aws:iam::000000000000:role/controller"}
            - {name: AWS_WEB_IDENTITY_TOKEN_FILE, value: /var/run/secrets/kubernetes.io/serviceaccount/token}
