#!/bin/sh
# Prints gateway.yaml from deploy/gateway. It needs kubectl.
set -eu
cat <<'END'
# Gives each hosted cluster deploy/gateway, through Open Cluster Management. Apply it on the hub.
# It is made by "make docs".
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSetBinding
metadata: {name: global, namespace: kegress}
spec: {clusterSet: global}
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {name: kegress-gateway, namespace: kegress}
spec:
  predicates:
    - requiredClusterSelector:
        claimSelector:
          matchExpressions: [{key: hostedcluster.hypershift.openshift.io, operator: In, values: ["true"]}]
        labelSelector:
          matchExpressions: [{key: kegress-gateway, operator: NotIn, values: [disabled]}]
  # A cluster that is out of reach keeps its gateway.
  tolerations:
    - {key: cluster.open-cluster-management.io/unreachable, operator: Exists}
    - {key: cluster.open-cluster-management.io/unavailable, operator: Exists}
---
apiVersion: addon.open-cluster-management.io/v1alpha1
kind: ClusterManagementAddOn
metadata:
  name: kegress-gateway
  annotations: {addon.open-cluster-management.io/lifecycle: addon-manager}
spec:
  supportedConfigs:
    - {group: addon.open-cluster-management.io, resource: addontemplates, defaultConfig: {name: kegress-gateway}}
  installStrategy:
    type: Placements
    placements:
      - name: kegress-gateway
        namespace: kegress
        # Progressive does not wait for a gateway to be ready, and clusters that are out of reach hold up all the others.
        rolloutStrategy: {type: All}
---
apiVersion: addon.open-cluster-management.io/v1alpha1
kind: AddOnTemplate
metadata: {name: kegress-gateway}
spec:
  addonName: kegress-gateway
  agentSpec:
    workload:
      manifests:
END
kubectl kustomize "$(dirname "$0")/../gateway" | sed '/^---/d; s/^/          /; s/^          apiVersion/        - apiVersion/'
