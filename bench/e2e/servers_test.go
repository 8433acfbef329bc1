//go:build e2e

package e2e

import (
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/process"
)

const originRole = "origin"

// wayOf returns a request's caller's address and the origin's own.
func wayOf(r *http.Request) string {
	caller, _, _ := net.SplitHostPort(r.RemoteAddr)
	local, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return fmt.Sprintf("%s>%s", caller, local.IP)
}

// serveOrigin answers each request with its way. It is an OIDC issuer, a webhook and a kubelet too.
func serveOrigin(certPrefix string, addresses []string) {
	handler := http.NewServeMux()
	handler.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, wayOf(r)) })
	handler.HandleFunc("/.well-known/", serveIssuer(filepath.Dir(certPrefix)))
	handler.HandleFunc("/admit", refuseAdmission)
	handler.HandleFunc("/containerLogs/", followLog)
	failed := make(chan error)
	for _, ip := range addresses {
		go func() { failed <- http.ListenAndServe(ip+":80", handler) }()
		go func() { failed <- http.ListenAndServeTLS(ip+":443", certPrefix+".crt", certPrefix+".key", handler) }()
	}
	log.Fatal(<-failed)
}

// squidConfig is Debian's own file, port rules and all, with this site's lines where its conf.d would be.
func (w *world) squidConfig(name, ip, site string) string {
	stock := string(labtest.Must(os.ReadFile("/etc/squid/squid.conf"))(w))
	stock = regexp.MustCompile(`(?m)^(http_port|coredump_dir) .*`).ReplaceAllString(stock, "")
	return w.write(name+".conf", regexp.MustCompile(`(?m)^include .*`).ReplaceAllLiteralString(stock, fmt.Sprintf(`http_port %[1]s:3128
tcp_outgoing_address %[1]s
visible_hostname %[2]s
pid_filename none
pinger_enable off
cache deny all
cache_log DIR/%[2]s-cache.log
access_log stdio:DIR/%[2]s-access.log
%[3]s`, ip, name, site)))
}

func (w *world) startServers() {
	t := w.T
	w.awaitInDataPlane(w.start(t, "origin", w.dataPlane, fmt.Sprintln(w.self, originRole, "DIR/origin", originIP, serviceIP, podIP)), ":443")
	labtest.Check(t, w.start(t, "cloud", nil, fmt.Sprintln(w.self, originRole, "DIR/origin", cloudIP)).Await(process.Listening("tcp", cloudIP+":443")))

	// The cluster's DNS does not know public.test; only Squid does.
	w.write("zone", fmt.Sprintf(`@ 30 SOA ns admin 1 60 60 60 30
idp.cluster 30 CNAME web.cluster
web.cluster 30 A %[1]s
sso.corp 30 A %[1]s
proxy.corp 30 A %[2]s
dc.other 30 A %[3]s
`, originIP, squidIP, directoryIP))
	w.write("Corefile", fmt.Sprintf(".:53 {\n bind %s\n log\n file DIR/zone test\n hosts {\n  %s pods.apps.svc.cluster.local %s\n  fallthrough\n }\n}\n", dnsIP, podIP, gatewayName))
	w.awaitInDataPlane(w.start(t, "coredns", w.dataPlane, "coredns -conf DIR/Corefile"), ":53")

	sh(t, "htpasswd", "-cbm", w.path("passwords"), "alice", proxyPassword)
	w.write("squid-hosts", fmt.Sprintf("%s login.public.test sso.corp.test\n%s dc.other.test\n", originIP, directoryIP))
	w.awaitInDataPlane(w.start(t, "squid", w.dataPlane, "squid -N -n customer -f "+w.squidConfig("squid", squidIP, `hosts_file DIR/squid-hosts
dns_nameservers `+dnsIP+`
auth_param basic program /usr/lib/squid/basic_ncsa_auth DIR/passwords
acl SSL_ports port 8091
acl known proxy_auth REQUIRED
http_access allow known`)), ":3128")
	mgmt := w.start(t, "mgmt-squid", nil, "squid -N -n mgmt -f "+w.squidConfig("mgmt-squid", mgmtSquidIP, "http_access allow localnet"))
	labtest.Check(t, mgmt.Await(process.Listening("tcp", mgmtSquidIP+":3128")))

	w.write("ldap/.keep", "")
	w.write("slapd.conf", `include /etc/ldap/schema/core.schema
modulepath /usr/lib/ldap
moduleload back_mdb
TLSCertificateFile DIR/origin.crt
TLSCertificateKeyFile DIR/origin.key
database mdb
directory DIR/ldap
suffix dc=test
rootdn cn=admin,dc=test
rootpw secret
`)
	urls := fmt.Sprintf("ldap://%s ldaps://%[1]s", directoryIP)
	w.awaitInDataPlane(w.start(t, "slapd", slices.Concat(w.dataPlane, []string{"slapd", "-h", urls}), "-f DIR/slapd.conf -d stats"), ":636")
}

// How the Konnectivity server takes its clients.
const (
	onMutualTLS  = "--server-bind-address=127.0.0.1 --server-port=8190 --server-ca-cert=DIR/ca.crt --server-cert=DIR/server.crt --server-key=DIR/server.key"
	onUnixSocket = "--server-port=0 --uds-name=DIR/konnectivity-server.socket --delete-existing-uds-file"
)

func (w *world) startKonnectivity(t *testing.T, mode, clients string) (server *process.Process) {
	server = w.start(t, "konnectivity-server", nil, benchProgram+" "+lab.ServerRole+" --mode="+mode+" "+clients+
		" --proxy-strategies=destHost,defaultRoute --agent-port=8091 --cluster-ca-cert=DIR/ca.crt --cluster-cert=DIR/server.crt --cluster-key=DIR/server.key")
	labtest.Check(t, server.Await(process.Listening("tcp", "127.0.0.1:8091"))) // it opens this one last
	return server
}

func (w *world) startAgent(t *testing.T, server *process.Process) *process.Process {
	agent := w.start(t, "konnectivity-agent", w.dataPlane, benchProgram+" "+lab.AgentRole+" --proxy-server-host="+serverIP+
		" --ca-cert=DIR/ca.crt --agent-cert=DIR/client.crt --agent-key=DIR/client.key --sync-interval=100ms --agent-identifiers=default-route=true&host=agent.test") // readiness goes by the first strategy
	labtest.Check(t, server.Await(func() error { return exec.Command("curl", "-fsS", "http://127.0.0.1:8092/readyz").Run() }))
	return agent
}

const kubeconfig = `apiVersion: v1
kind: Config
current-context: e2e
clusters: [{name: e2e, cluster: {server: "https://127.0.0.1:6443", certificate-authority: DIR/ca.crt}}]
users: [{name: e2e, user: {client-certificate: DIR/client.crt, client-key: DIR/client.key}}]
contexts: [{name: e2e, context: {cluster: e2e, user: e2e}}]
`

func (w *world) kubectl(args ...string) string {
	return sh(w.T, append([]string{"kubectl", "--kubeconfig", w.path("kubeconfig"), "--cache-dir", w.path("kubectl")}, args...)...)
}

// startAPIServer replaces the one that runs. selector is a file in deploy/kube-apiserver.
func (w *world) startAPIServer(selector string) {
	w.api.Kill()
	w.api = w.start(w.T, "kube-apiserver", nil, `kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=`+serverIP+`
		--service-cluster-ip-range=10.50.0.0/24 --tls-cert-file=DIR/server.crt --tls-private-key-file=DIR/server.key --client-ca-file=DIR/ca.crt
		--service-account-key-file=DIR/server.crt --service-account-signing-key-file=DIR/server.key --service-account-issuer=https://e2e.test
		--egress-selector-config-file=`+w.write(selector, w.example(selector))+
		" --authentication-config="+w.write("authentication.yaml", w.example("authentication.yaml")), "SSL_CERT_FILE="+w.path("ca.crt"))
	labtest.Check(w, w.api.Await(process.Listening("tcp", "127.0.0.1:6443")))
	labtest.Eventually(w, time.Minute, func() error {
		_, err := w.askAPI(http.MethodGet, "/readyz", "", "")
		return err
	})
}

// startCluster starts etcd and the API server, and creates the Services.
func (w *world) startCluster() {
	w.start(w.T, "etcd", nil, "etcd --data-dir DIR/etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379")
	w.startAPIServer("egress-selector.yaml")
	services := w.write("services.yaml", fmt.Sprintf(`apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Namespace, metadata: {name: openshift-dns}}
- {apiVersion: v1, kind: Namespace, metadata: {name: apps}}
- {apiVersion: v1, kind: Namespace, metadata: {name: corp}}
- {apiVersion: v1, kind: Service, metadata: {namespace: openshift-dns, name: dns-default}, spec: {clusterIP: %s, ports: [{port: 53}]}}
- {apiVersion: v1, kind: Service, metadata: {namespace: apps, name: web}, spec: {clusterIP: %s, ports: [{port: 443}]}}
- {apiVersion: v1, kind: Service, metadata: {namespace: apps, name: pods}, spec: {clusterIP: None}}
- {apiVersion: v1, kind: Service, metadata: {namespace: apps, name: outside}, spec: {type: ExternalName, externalName: idp.cluster.test}}
- {apiVersion: v1, kind: Service, metadata: {namespace: corp, name: sso}, spec: {clusterIP: 10.50.0.66, ports: [{port: 443}]}}`, dnsIP, serviceIP))
	w.kubectl("create", "-f", services)
}
