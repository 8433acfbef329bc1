http-proxy: http://proxy.corp.example:3128
https-proxy: http://proxy.corp.example:3128
no-proxy: [.svc, .cluster.local, .corp.example, 10.0.0.0/8]
connect-directly-to-cloud-apis: true
