apiVersion: v1
kind: Service
metadata:
  name: kegress-gateway
spec:
  # Headless, since a session resumes only at the pod that holds it.
  clusterIP: None
  selector: {app: kegress-gateway}
  ports:
    - {name: gateway, port: 8097}
