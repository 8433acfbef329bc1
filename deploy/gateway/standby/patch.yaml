- {op: replace, path: /spec/replicas, value: 1}
- {op: add, path: /spec/template/spec/containers/0/args/-, value: --stand-by-for=kube-system/kegress-gateway}
- {op: replace, path: /spec/template/spec/containers/0/resources/requests, value: {cpu: 10m, memory: 32Mi}}
# It may be put back on a node that is being drained, so a NodePool's drain passes it over.
- {op: add, path: /spec/template/metadata/labels/cluster.x-k8s.io~1drain, value: skip}
- op: add
  path: /spec/template/spec/tolerations
  value:
    # The first that matches counts, so it leaves a node that is lost.
    - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
    - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
    - {operator: Exists}
