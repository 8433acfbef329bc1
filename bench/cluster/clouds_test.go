//go:build cluster

package cluster

import (
	"fmt"
	"net/http"
	"os"
	"strings"

	"github.com/kegress/kegress/bench/internal/labtest"
)

// The mock has two names. Only the management cluster's proxy knows the first.
const proxiedCloud, directCloud = "cloud.example", "cloud.acme.example"

// clouds has HyperShift's commands. It gives AWS's controller the management cluster's proxy, and Azure's up to 4.19.
var clouds = []struct{ name, command, route string }{
	{"aws", "/bin/aws-cloud-controller-manager", "mgmt-proxy"},
	{"azure", "/bin/azure-cloud-controller-manager", "mgmt-proxy"},
	{"gcp", "/bin/gcp-cloud-controller-manager", "direct"},
	{"openstack", "/usr/bin/openstack-cloud-controller-manager", "direct"},
	{"powervs", "/bin/ibm-cloud-controller-manager", "direct"},
}

// mockClouds gives each SDK a token, and the answer "welcome" if it then shows that.
func mockClouds(routes *http.ServeMux) {
	const token = `{"access_token": "granted", "token_type": "Bearer", "expires_in": 3600, "expiration": 4102444800}`
	for pattern, body := range map[string]string{
		proxiedCloud + "/tenant/v2.0/.well-known/openid-configuration": strings.ReplaceAll(
			`{"issuer": "AT/v2.0", "authorization_endpoint": "AT/authorize", "token_endpoint": "AT/token"}`, "AT", "https://"+proxiedCloud+"/tenant"),
		proxiedCloud + "/tenant/token":  token,
		directCloud + "/token":          token,
		directCloud + "/identity/token": token,
	} {
		routes.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) { answer(w, http.StatusOK, body) })
	}
	routes.HandleFunc(directCloud+"/v3/auth/tokens", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Subject-Token", "granted")
		answer(w, http.StatusCreated, `{"token": {"catalog": []}}`)
	})
	for _, pattern := range []string{proxiedCloud + "/subscriptions/", directCloud + "/"} {
		routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if !strings.HasSuffix(r.Header.Get("Authorization")+r.Header.Get("X-Auth-Token"), "granted") {
				answer(w, http.StatusUnauthorized, "{}")
				return
			}
			answer(w, http.StatusOK, `{"name": "welcome", "server": {"name": "welcome"}}`)
		})
	}
	routes.HandleFunc(proxiedCloud+"/{$}", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `<%[1]sResponse><%[1]sResult><Account>welcome</Account><Credentials><AccessKeyId>id</AccessKeyId>
			<SecretAccessKey>key</SecretAccessKey><SessionToken>token</SessionToken><Expiration>2100-01-01T00:00:00Z</Expiration>
			</Credentials></%[1]sResult></%[1]sResponse>`, r.FormValue("Action"))
	})
}

func answer(w http.ResponseWriter, status int, body string) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Connection", "close") // kegress counts a stream when it ends
	w.WriteHeader(status)
	fmt.Fprint(w, body)
}

// enrolsANewCluster has each cloud's controller reach its cloud through the sidecar, at the first attempt.
func (n *node) enrolsANewCluster() {
	n.sh("kubectl -n kegress rollout status deployment/kegress-inject; kubectl apply -f $REPO/bench/cluster/testdata/new.yaml")
	template := string(labtest.Must(os.ReadFile(repo + "/bench/cluster/testdata/cloud-controller.yaml"))(n))
	for _, cloud := range clouds {
		mock, proxy := directCloud, ""
		if cloud.route == "mgmt-proxy" {
			mock, proxy = proxiedCloud, "http://"+nodeIP+":3128"
		}
		words := strings.NewReplacer("%CLOUD", cloud.name, "%COMMAND", cloud.command, "%MOCK", "https://"+mock, "%PROXY", proxy)
		n.write("cloud.yaml", words.Replace(template))
		n.sh("kubectl apply -f cloud.yaml")
	}
	for _, cloud := range clouds {
		pods := "kubectl -n clusters-new get pods -l cloud=" + cloud.name
		n.eventually("kubectl -n clusters-new logs -c cloud-controller-manager deployment/"+cloud.name, "the cloud says welcome")
		n.eventually("curl -fsS $("+pods+" -o jsonpath='{.items[0].status.podIP}'):18091/metrics | grep -v ' 0$'",
			`kegress_bytes_total{direction="received",route="`+cloud.route+`"}`)
		n.sh(pods+" -o jsonpath='restarts: {..restartCount}'", "restarts: 0 0")
	}
	n.eventually("kegress-inject status; kubectl get namespace clusters-new -o yaml", "clusters-new yes 5 0 0", "kegress-rolled-out")
}
