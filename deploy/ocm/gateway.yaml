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
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {name: kegress-gateway-canary, namespace: kegress}
spec:
  predicates:
    - requiredClusterSelector:
        claimSelector:
          matchExpressions: [{key: hostedcluster.hypershift.openshift.io, operator: In, values: ["true"]}]
        labelSelector:
          matchExpressions: [{key: kegress-gateway, operator: In, values: [canary]}]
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
---
apiVersion: addon.open-cluster-management.io/v1alpha1
kind: AddOnTemplate
metadata: {name: kegress-gateway, labels: {kegress-gateway: fleet}}
spec:
  addonName: kegress-gateway
  agentSpec:
    workload:
      manifests:
        - apiVersion: v1
          kind: ServiceAccount
          metadata:
            name: kegress-gateway
            namespace: kube-system
        - apiVersion: rbac.authorization.k8s.io/v1
          kind: Role
          metadata:
            name: kegress-gateway
            namespace: kube-system
          rules:
          - apiGroups:
            - apps
            resourceNames:
            - konnectivity-agent
            resources:
            - daemonsets
            verbs:
            - get
          - apiGroups:
            - apps
            resourceNames:
            - kegress-gateway
            resources:
            - deployments
            verbs:
            - get
        - apiVersion: rbac.authorization.k8s.io/v1
          kind: RoleBinding
          metadata:
            name: kegress-gateway
            namespace: kube-system
          roleRef:
            apiGroup: rbac.authorization.k8s.io
            kind: Role
            name: kegress-gateway
          subjects:
          - kind: ServiceAccount
            name: kegress-gateway
            namespace: kube-system
        - apiVersion: apps/v1
          kind: Deployment
          metadata:
            name: kegress-gateway
            namespace: kube-system
          spec:
            replicas: 2
            selector:
              matchLabels:
                app: kegress-gateway
            strategy:
              rollingUpdate:
                maxSurge: 1
                maxUnavailable: 0
            template:
              metadata:
                annotations:
                  cluster-autoscaler.kubernetes.io/safe-to-evict: "true"
                labels:
                  app: kegress-gateway
                  kegress: gateway
              spec:
                containers:
                - args:
                  - gateway
                  - --agent-daemonset=kube-system/konnectivity-agent
                  - --ca-cert=/etc/kegress/ca/ca.crt
                  - --agent-cert=/etc/kegress/identity/tls.crt
                  - --agent-key=/etc/kegress/identity/tls.key
                  - --admin-address=:8098
                  - --drain-timeout=120s
                  image: registry.example/kegress:v0.1.0
                  livenessProbe:
                    httpGet:
                      path: /healthz
                      port: 8098
                    timeoutSeconds: 5
                  name: kegress-gateway
                  ports:
                  - containerPort: 8098
                    name: metrics
                  readinessProbe:
                    httpGet:
                      path: /readyz
                      port: 8098
                  resources:
                    limits:
                      memory: 2Gi
                    requests:
                      cpu: 100m
                      memory: 64Mi
                  securityContext:
                    allowPrivilegeEscalation: false
                    capabilities:
                      drop:
                      - ALL
                    readOnlyRootFilesystem: true
                    runAsNonRoot: true
                    seccompProfile:
                      type: RuntimeDefault
                  volumeMounts:
                  - mountPath: /etc/kegress/identity
                    name: identity
                    readOnly: true
                  - mountPath: /etc/kegress/ca
                    name: ca
                    readOnly: true
                dnsPolicy: Default
                priorityClassName: system-cluster-critical
                serviceAccountName: kegress-gateway
                terminationGracePeriodSeconds: 130
                topologySpreadConstraints:
                - labelSelector:
                    matchLabels:
                      app: kegress-gateway
                  matchLabelKeys:
                  - pod-template-hash
                  maxSkew: 1
                  topologyKey: kubernetes.io/hostname
                  whenUnsatisfiable: ScheduleAnyway
                volumes:
                - name: identity
                  secret:
                    secretName: konnectivity-agent
                - configMap:
                    name: konnectivity-ca-bundle
                  name: ca
        - apiVersion: apps/v1
          kind: Deployment
          metadata:
            labels:
              app: kegress-gateway-standby
            name: kegress-gateway-standby
            namespace: kube-system
          spec:
            replicas: 1
            selector:
              matchLabels:
                app: kegress-gateway-standby
            strategy:
              rollingUpdate:
                maxSurge: 1
                maxUnavailable: 0
            template:
              metadata:
                annotations:
                  cluster-autoscaler.kubernetes.io/safe-to-evict: "true"
                labels:
                  app: kegress-gateway-standby
                  cluster.x-k8s.io/drain: skip
                  kegress: gateway
              spec:
                containers:
                - args:
                  - gateway
                  - --agent-daemonset=kube-system/konnectivity-agent
                  - --ca-cert=/etc/kegress/ca/ca.crt
                  - --agent-cert=/etc/kegress/identity/tls.crt
                  - --agent-key=/etc/kegress/identity/tls.key
                  - --admin-address=:8098
                  - --drain-timeout=120s
                  - --stand-by-for=kube-system/kegress-gateway
                  image: registry.example/kegress:v0.1.0
                  livenessProbe:
                    httpGet:
                      path: /healthz
                      port: 8098
                    timeoutSeconds: 5
                  name: kegress-gateway
                  ports:
                  - containerPort: 8098
                    name: metrics
                  readinessProbe:
                    httpGet:
                      path: /readyz
                      port: 8098
                  resources:
                    limits:
                      memory: 2Gi
                    requests:
                      cpu: 10m
                      memory: 32Mi
                  securityContext:
                    allowPrivilegeEscalation: false
                    capabilities:
                      drop:
                      - ALL
                    readOnlyRootFilesystem: true
                    runAsNonRoot: true
                    seccompProfile:
                      type: RuntimeDefault
                  volumeMounts:
                  - mountPath: /etc/kegress/identity
                    name: identity
                    readOnly: true
                  - mountPath: /etc/kegress/ca
                    name: ca
                    readOnly: true
                dnsPolicy: Default
                priorityClassName: system-cluster-critical
                serviceAccountName: kegress-gateway
                terminationGracePeriodSeconds: 130
                tolerations:
                - effect: NoExecute
                  key: node.kubernetes.io/not-ready
                  operator: Exists
                  tolerationSeconds: 300
                - effect: NoExecute
                  key: node.kubernetes.io/unreachable
                  operator: Exists
                  tolerationSeconds: 300
                - operator: Exists
                topologySpreadConstraints:
                - labelSelector:
                    matchLabels:
                      app: kegress-gateway-standby
                  matchLabelKeys:
                  - pod-template-hash
                  maxSkew: 1
                  topologyKey: kubernetes.io/hostname
                  whenUnsatisfiable: ScheduleAnyway
                volumes:
                - name: identity
                  secret:
                    secretName: konnectivity-agent
                - configMap:
                    name: konnectivity-ca-bundle
                  name: ca
---
apiVersion: addon.open-cluster-management.io/v1alpha1
kind: AddOnTemplate
metadata: {name: kegress-gateway-canary, labels: {kegress-gateway: canary}}
spec:
  addonName: kegress-gateway
  agentSpec:
    workload:
      manifests:
        - apiVersion: v1
          kind: ServiceAccount
          metadata:
            name: kegress-gateway
            namespace: kube-system
        - apiVersion: rbac.authorization.k8s.io/v1
          kind: Role
          metadata:
            name: kegress-gateway
            namespace: kube-system
          rules:
          - apiGroups:
            - apps
            resourceNames:
            - konnectivity-agent
            resources:
            - daemonsets
            verbs:
            - get
          - apiGroups:
            - apps
            resourceNames:
            - kegress-gateway
            resources:
            - deployments
            verbs:
            - get
        - apiVersion: rbac.authorization.k8s.io/v1
          kind: RoleBinding
          metadata:
            name: kegress-gateway
            namespace: kube-system
          roleRef:
            apiGroup: rbac.authorization.k8s.io
            kind: Role
            name: kegress-gateway
          subjects:
          - kind: ServiceAccount
            name: kegress-gateway
            namespace: kube-system
        - apiVersion: apps/v1
          kind: Deployment
          metadata:
            name: kegress-gateway
            namespace: kube-system
          spec:
            replicas: 2
            selector:
              matchLabels:
                app: kegress-gateway
            strategy:
              rollingUpdate:
                maxSurge: 1
                maxUnavailable: 0
            template:
              metadata:
                annotations:
                  cluster-autoscaler.kubernetes.io/safe-to-evict: "true"
                labels:
                  app: kegress-gateway
                  kegress: gateway
              spec:
                containers:
                - args:
                  - gateway
                  - --agent-daemonset=kube-system/konnectivity-agent
                  - --ca-cert=/etc/kegress/ca/ca.crt
                  - --agent-cert=/etc/kegress/identity/tls.crt
                  - --agent-key=/etc/kegress/identity/tls.key
                  - --admin-address=:8098
                  - --drain-timeout=120s
                  image: registry.example/kegress:v0.1.0
                  livenessProbe:
                    httpGet:
                      path: /healthz
                      port: 8098
                    timeoutSeconds: 5
                  name: kegress-gateway
                  ports:
                  - containerPort: 8098
                    name: metrics
                  readinessProbe:
                    httpGet:
                      path: /readyz
                      port: 8098
                  resources:
                    limits:
                      memory: 2Gi
                    requests:
                      cpu: 100m
                      memory: 64Mi
                  securityContext:
                    allowPrivilegeEscalation: false
                    capabilities:
                      drop:
                      - ALL
                    readOnlyRootFilesystem: true
                    runAsNonRoot: true
                    seccompProfile:
                      type: RuntimeDefault
                  volumeMounts:
                  - mountPath: /etc/kegress/identity
                    name: identity
                    readOnly: true
                  - mountPath: /etc/kegress/ca
                    name: ca
                    readOnly: true
                dnsPolicy: Default
                priorityClassName: system-cluster-critical
                serviceAccountName: kegress-gateway
                terminationGracePeriodSeconds: 130
                topologySpreadConstraints:
                - labelSelector:
                    matchLabels:
                      app: kegress-gateway
                  matchLabelKeys:
                  - pod-template-hash
                  maxSkew: 1
                  topologyKey: kubernetes.io/hostname
                  whenUnsatisfiable: ScheduleAnyway
                volumes:
                - name: identity
                  secret:
                    secretName: konnectivity-agent
                - configMap:
                    name: konnectivity-ca-bundle
                  name: ca
        - apiVersion: apps/v1
          kind: Deployment
          metadata:
            labels:
              app: kegress-gateway-standby
            name: kegress-gateway-standby
            namespace: kube-system
          spec:
            replicas: 1
            selector:
              matchLabels:
                app: kegress-gateway-standby
            strategy:
              rollingUpdate:
                maxSurge: 1
                maxUnavailable: 0
            template:
              metadata:
                annotations:
                  cluster-autoscaler.kubernetes.io/safe-to-evict: "true"
                labels:
                  app: kegress-gateway-standby
                  cluster.x-k8s.io/drain: skip
                  kegress: gateway
              spec:
                containers:
                - args:
                  - gateway
                  - --agent-daemonset=kube-system/konnectivity-agent
                  - --ca-cert=/etc/kegress/ca/ca.crt
                  - --agent-cert=/etc/kegress/identity/tls.crt
                  - --agent-key=/etc/kegress/identity/tls.key
                  - --admin-address=:8098
                  - --drain-timeout=120s
                  - --stand-by-for=kube-system/kegress-gateway
                  image: registry.example/kegress:v0.1.0
                  livenessProbe:
                    httpGet:
                      path: /healthz
                      port: 8098
                    timeoutSeconds: 5
                  name: kegress-gateway
                  ports:
                  - containerPort: 8098
                    name: metrics
                  readinessProbe:
                    httpGet:
                      path: /readyz
                      port: 8098
                  resources:
                    limits:
                      memory: 2Gi
                    requests:
                      cpu: 10m
                      memory: 32Mi
                  securityContext:
                    allowPrivilegeEscalation: false
                    capabilities:
                      drop:
                      - ALL
                    readOnlyRootFilesystem: true
                    runAsNonRoot: true
                    seccompProfile:
                      type: RuntimeDefault
                  volumeMounts:
                  - mountPath: /etc/kegress/identity
                    name: identity
                    readOnly: true
                  - mountPath: /etc/kegress/ca
                    name: ca
                    readOnly: true
                dnsPolicy: Default
                priorityClassName: system-cluster-critical
                serviceAccountName: kegress-gateway
                terminationGracePeriodSeconds: 130
                tolerations:
                - effect: NoExecute
                  key: node.kubernetes.io/not-ready
                  operator: Exists
                  tolerationSeconds: 300
                - effect: NoExecute
                  key: node.kubernetes.io/unreachable
                  operator: Exists
                  tolerationSeconds: 300
                - operator: Exists
                topologySpreadConstraints:
                - labelSelector:
                    matchLabels:
                      app: kegress-gateway-standby
                  matchLabelKeys:
                  - pod-template-hash
                  maxSkew: 1
                  topologyKey: kubernetes.io/hostname
                  whenUnsatisfiable: ScheduleAnyway
                volumes:
                - name: identity
                  secret:
                    secretName: konnectivity-agent
                - configMap:
                    name: konnectivity-ca-bundle
                  name: ca
