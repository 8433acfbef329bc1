# Without a tunnel, the pod needs none of the hosted cluster's credentials.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cloud-controller-manager
spec:
  template:
    spec:
      initContainers:
        - name: kegress
          env:
            - {name: KUBECONFIG, $patch: delete}
          volumeMounts:
            - {mountPath: /etc/kubernetes/secrets/kubeconfig, $patch: delete}
            - {mountPath: /etc/konnectivity/proxy-client, $patch: delete}
            - {mountPath: /etc/konnectivity/proxy-ca, $patch: delete}
      volumes:
        - {name: kegress-kubeconfig, $patch: delete}
        - {name: kegress-client, $patch: delete}
        - {name: kegress-ca, $patch: delete}
