# Format of the first release. It must keep loading, with these values.
serving-port: [8090, 8092]
konnectivity-mode: grpc
https-proxy: http://proxy.corp.example:3128
no-proxy:
  - .corp.example
  - 10.0.0.0/8
rule:
  - blocked.example=deny
  - .lab.example,.qa.example=tunnel
ldap-ports: [389, 636, 1389]
dns-server: 172.30.0.10
sniff: true
stall-timeout: 20s
max-connections: 4096
