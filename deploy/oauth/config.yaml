serving-port: [8090, 8092]
http-proxy: http://proxy.corp.example:3128
https-proxy: http://proxy.corp.example:3128
no-proxy: [.svc, .cluster.local, .corp.example, 10.0.0.0/8]
connect-directly-to-cloud-apis: true
# HyperShift's list. kegress's own is longer, and would take a Google login off the proxy.
cloud-api-hosts: [.amazonaws.com, .c2s.ic.gov, .hci.ic.gov, .sc2s.sgov.gov, .microsoftonline.com, .azure.com, .cloud.ibm.com]
cloud-api-exclude: []
# SOCKS5 carries LDAP here, whatever its port.
http-ports: []
https-ports: []
# As in HyperShift, LDAP goes on without workers, from this network, to a directory with a public address.
resolve-from-management-cluster-dns: true
fallback-classes: [ldap, other]
