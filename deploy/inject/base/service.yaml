apiVersion: v1
kind: Service
metadata:
  name: kegress-inject
spec:
  selector: {app: kegress-inject}
  ports:
    - {name: https, port: 443, targetPort: https}
