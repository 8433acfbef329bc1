# A cloud controller in the shape of HyperShift's. The test fills in the words that start with a percent sign.
apiVersion: apps/v1
kind: Deployment
metadata: {name: "%CLOUD", namespace: clusters-new}
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {cloud: "%CLOUD"}}
  template:
    metadata: {labels: {app: cloud-controller-manager, cloud: "%CLOUD"}}
    spec:
      securityContext: {runAsUser: 1001}
      containers:
        - name: cloud-controller-manager
          image: registry.test/standin:v1
          command: ["%COMMAND"]
          env:
            - {name: MOCK, value: "%MOCK"}
            - {name: HTTPS_PROXY, value: "%PROXY"}
            - {name: POD_IP_ADDRESS, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            # No SDK is to look for a metadata service of its own accord.
            - {name: GCE_METADATA_HOST, value: "127.0.0.1:1"}
            - {name: AWS_EC2_METADATA_DISABLED, value: "true"}
            - {name: AWS_REGION, value: eu-west-1}
            - {name: AWS_ROLE_ARN, value: "arn:aws:iam::000000000000:role/controller"}
            - {name: AWS_WEB_IDENTITY_TOKEN_FILE, value: /var/run/secrets/kubernetes.io/serviceaccount/token}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
