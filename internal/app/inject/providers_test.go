package inject

import (
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"
)

const planesPath = "apis/hypershift.openshift.io/v1beta1/namespaces/one/hostedcontrolplanes"

var oauthServer = strings.Replace(oauthPod, "image: app,", "image: app, env: [{name: HTTPS_PROXY, value: a}, {name: NO_PROXY, value: own.test}],", 1)

func withProviders(t *testing.T, providers string) cluster {
	server := httptest.NewTLSServer(nil)
	server.Close()
	ca := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	key := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: []byte("hidden")}))
	objects := annotated(nil)
	objects[planesPath] = asJSON(t, "items: [{spec: {configuration: {oauth: {identityProviders: ["+providers+"]}}}}]")
	for name, text := range map[string]string{"ca": "hidden\n" + key + ca, "empty": key, "huge": strings.Repeat(ca, 100)} {
		objects[namespacePath+"/configmaps/"+name] = fmt.Sprintf(`{"data": {"ca.crt": %q}}`, text)
	}
	objects["api/v1/namespaces/two/configmaps/ca"] = objects[namespacePath+"/configmaps/ca"]
	return objects
}

func TestATenantsProvidersAreMonitoredAndStayData(t *testing.T) {
	for provider, want := range map[string]string{
		`type: OpenID, openID: {issuer: "https://a.test/realm/", ca: {name: ca}}`:  "a=https://a.test/realm/.well-known/openid-configuration CA",
		`type: LDAP, ldap: {url: "ldaps://dc1/OU=Head Office,DC=a?uid?sub?(a=@)"}`: "b=ldaps://dc1",
		`type: LDAP, ldap: {url: "ldap://http.test/DC=a", insecure: true}`:         "b=http.test:389",
		`type: GitHub, github: {}`:                                                             "a=https://github.com/login/oauth/access_token https://api.github.com/user",
		`type: GitHub, github: {hostname: g.test}`:                                             "a=https://g.test/api/v3/user",
		`type: Google, google: {}`:                                                             "a=https://www.googleapis.com/oauth2/v3/userinfo",
		`type: HTPasswd, htpasswd: {}`:                                                         "",
		`type: Keystone, keystone: {url: "https://[fd00::1]:5000/v3"}`:                         "a=https://[fd00::1]:5000/v3",
		`type: BasicAuth, basicAuth: {url: "https://al:hidden@a.test/a b,c;@$(POD)?hidden#x"}`: "a=https://a.test/a%20b%2Cc%3B%40%24%28POD%29",

		`type: BasicAuth, basicAuth: {url: "https://a.test", tlsClientCert: {name: a}}`:  "client certificate",
		`type: GitLab, gitlab: {url: "https://own.test"}`:                                "without a sidecar",
		`type: GitLab, gitlab: {url: "https://a.test,b.test"}`:                           "no host",
		`type: GitLab, gitlab: {url: "https://$(POD)"}`:                                  "no host",
		`type: GitLab, gitlab: {url: "https://a.test:99999"}`:                            "port",
		`type: GitLab, gitlab: {url: "ldap://a.test"}`:                                   "scheme",
		`type: GitLab, gitlab: {url: "https://a.test/` + strings.Repeat("a", 600) + `"}`: "longer than",
		`type: GitLab`: "no host",
		`type: LDAP, ldap: {url: "ldap://--config", insecure: true}`:                         "no host",
		`type: GitLab, gitlab: {url: "https://a.test", ca: {name: empty}}`:                   "no certificate",
		`type: GitLab, gitlab: {url: "https://a.test", ca: {name: gone}}`:                    "no certificate",
		`type: GitLab, gitlab: {url: "https://a.test", ca: {name: ../../two/configmaps/ca}}`: "no certificate",
		`type: GitLab, gitlab: {url: "https://a.test", ca: {name: huge}}`:                    "longer than 64 KiB",
	} {
		stored, warnings := admitIn(t, oauthServer, "monitor: auto", withProviders(t, "{name: idp, "+provider+"}"))
		p, _ := ParsePod([]byte(stored))
		var got []string
		for _, s := range p.sidecars() {
			if urls := s.value("KEGRESS_MONITOR"); urls != "" {
				got = append(got, s.Name+"="+urls)
			}
		}
		if _, ca := p.Monitors(); ca != "" {
			got = append(got, "CA")
		}
		skipped := got == nil && want != "" && strings.Contains(warnings, want)
		if !skipped && (strings.Join(got, " ") != want || warnings != "") || !p.Has(parse(t, "monitor: auto").All) {
			t.Errorf("%.100s gives %q, not %q; %s", provider, got, want, warnings)
		}
		if strings.Contains(stored+warnings, "hidden") || strings.Contains(stored, "PRIVATE") {
			t.Errorf("%s shows a secret: %s %s", provider, stored, warnings)
		}
	}
}

func TestTheOperatorsURLsComeBeforeAnyNumberOfProviders(t *testing.T) {
	var providers string
	for i := range 40 {
		providers += fmt.Sprintf(`{type: GitLab, gitlab: {url: "https://%d.test", ca: {name: ca}}},`, i/2)
	}
	stored, warnings := admitIn(t, oauthServer, `monitor: [auto, "ldap://dc1/OU=Head Office,DC=corp"]`, withProviders(t, providers))
	p, _ := ParsePod([]byte(stored))
	urls, ca := p.Monitors()
	if len(urls) != 16 || urls[15] != "ldap://dc1/OU=Head%20Office,DC=corp" || strings.Count(ca, "BEGIN") != 1 || !strings.Contains(warnings, "16 URLs") {
		t.Errorf("%q, %s", urls, warnings)
	}
}

func TestAPodWhoseProvidersCannotBeReadGetsKegressAndIsStale(t *testing.T) {
	objects := annotated(nil)
	objects[planesPath] = "!the API server answered 403 Forbidden"
	stored, warnings := admitIn(t, oauthServer, "monitor: auto", objects)
	if p, _ := ParsePod([]byte(stored)); strings.Count(stored, image) != 2 || p.Has(parse(t, "monitor: auto").All) || !strings.Contains(warnings, "403") {
		t.Error(stored, warnings)
	}
}
