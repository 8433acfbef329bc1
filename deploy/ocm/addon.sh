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
END

# Prints a Placement for the hosted clusters whose label kegress-gateway fits an expression.
placement() {
	cat <<END
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {name: $1, namespace: kegress}
spec:
  predicates:
    - requiredClusterSelector:
        claimSelector:
          matchExpressions: [{key: hostedcluster.hypershift.openshift.io, operator: In, values: ["true"]}]
        labelSelector:
          matchExpressions: [{key: kegress-gateway, $2}]
  # A cluster that is out of reach keeps its gateway.
  tolerations:
    - {key: cluster.open-cluster-management.io/unreachable, operator: Exists}
    - {key: cluster.open-cluster-management.io/unavailable, operator: Exists}
---
END
}
placement kegress-gateway 'operator: NotIn, values: [disabled]'
placement kegress-gateway-canary 'operator: In, values: [canary]'

cat <<'END'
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
    # The canaries have a template of their own, so that the others follow when the operator says. OCM's Progressive does
    # not wait for a gateway to be ready, and with it a cluster that is out of reach holds up all the others.
    placements:
      - name: kegress-gateway
        namespace: kegress
        rolloutStrategy: {type: All}
      # Of two placements that have a cluster, the last counts.
      - name: kegress-gateway-canary
        namespace: kegress
        rolloutStrategy: {type: All}
        configs: [{group: addon.open-cluster-management.io, resource: addontemplates, name: kegress-gateway-canary}]
END

# Prints an AddOnTemplate with a name, and a value of the label kegress-gateway.
template() {
	cat <<END
---
apiVersion: addon.open-cluster-management.io/v1alpha1
kind: AddOnTemplate
metadata: {name: $1, labels: {kegress-gateway: $2}}
spec:
  addonName: kegress-gateway
  agentSpec:
    workload:
      manifests:
END
	kubectl kustomize "$(dirname "$0")/../gateway" | sed '/^---/d; s/^/          /; s/^          apiVersion/        - apiVersion/'
}
template kegress-gateway fleet
template kegress-gateway-canary canary
