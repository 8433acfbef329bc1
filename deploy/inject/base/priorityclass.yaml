# Above HyperShift's classes, whose pods would otherwise preempt the webhook. It preempts none itself.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: kegress-inject
value: 100004000
preemptionPolicy: Never
