# What sidecars get besides the image. A change reaches a pod when that is next created.
#
# metrics: true    # for deploy/monitoring
# namespaces:      # each key, for one hosted cluster
#   clusters-acme:
#     image: registry.example/kegress:v0.2.0
#     monitor: [https://login.acme.example/.well-known/openid-configuration, ldaps://dc1.acme.example]
#     gateway: attached
#     direct-allow: [10.20.0.0/24]
{}
