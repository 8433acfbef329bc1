package integration

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/subject"
)

const proxyFlags = " --http-proxy={http_proxy} --https-proxy={https_proxy} --no-proxy={no_proxy}"

// oauthRecipe returns the documented command, set up for the lab, and its table of differences.
func oauthRecipe(t *testing.T) (command, differences string) {
	page := string(labtest.Must(os.ReadFile("../../../docs/hypershift.md"))(t))
	found := regexp.MustCompile("(?s)```sh\nkegress (serve .*?)```.*?\\|---\\|\n(.*?)\n\n").FindStringSubmatch(page)
	if found == nil {
		t.Fatal("the page has no recipe, or no table after it")
	}
	forLab := strings.NewReplacer("\\\n", "", "--serving-port 8090,8092", "", "$HTTPS", "{https_proxy}", "$HTTP", "{http_proxy}", "$NO", "{no_proxy}")
	return forLab.Replace(found[1]), found[2]
}

func TestOneOAuthSidecarRoutesAsTwoDo(t *testing.T) {
	t.Parallel()
	l, server := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
	start := func(args string) sidecar {
		return startSidecar(t, subject.At(l, server), args, subject.Settings{MgmtProxy: true, Proxy: subject.ProxyShared, NoProxy: ".corp.test,.mgmt.test,bypass.shared.test"})
	}
	recipe, differences := oauthRecipe(t)
	web, socks := start("konnectivity-https-proxy run --connect-directly-to-cloud-apis=true"+proxyFlags), start(oauthSidecar)
	single := map[string]sidecar{"the recipe": start(recipe), "deploy/oauth": start("serve --config=../../../deploy/oauth/config.yaml" + proxyFlags)}

	listed := map[string]bool{}
	// compare requires the same way of all, unless the page has a row of that name with both ways.
	compare := func(front client.Front, protocol client.Protocol, target string, want lab.Way, row string) {
		t.Helper()
		two := web
		if front == client.SOCKS5 {
			two = socks
		}
		if got, err := two.visit(front, protocol, target); got != want || (err == nil) != (want != "") {
			t.Errorf("two sidecars: %s by %s came by %q with error %v, want %q", target, front, got, err, want)
		}
		for name, one := range single {
			got, err := one.visit(front, protocol, target)
			ways := strings.ReplaceAll(fmt.Sprintf("| %s | `%s` | `%s` |", row, want, got), "``", "fails")
			if (err == nil) != (got != "") || row == "" && got != want || row != "" && !strings.Contains(differences, ways) {
				t.Errorf("%s: %s by %s ended with error %v, and the page lacks %s", name, target, front, err, ways)
			}
		}
		if row != "" {
			listed[row] = true
		}
	}
	for host, webWay := range map[string]lab.Way{
		"idp.corp.test": lab.ViaTunnel, "idp.shared.test": lab.ViaTunnelProxy, somewhere: lab.ViaTunnel,
		"oauth2.googleapis.com": lab.ViaTunnelProxy, "tenant.blob.core.windows.net": lab.ViaTunnelProxy,
		"login.microsoftonline.com": lab.ViaMgmtProxy, "iam.cloud.ibm.com": lab.ViaMgmtProxy, "idp.eastus.cloudapp.azure.com": lab.ViaMgmtProxy,
		"vpce-1.vpce.amazonaws.com": lab.ViaMgmtProxy, "idp.us-east-1.elb.amazonaws.com": lab.ViaMgmtProxy,
		"a.c2s.ic.gov": lab.ViaMgmtProxy, "a.hci.ic.gov": lab.ViaMgmtProxy, "a.sc2s.sgov.gov": lab.ViaMgmtProxy,
	} {
		ldapByConnect, oddPort, ldapPort := lab.ViaTunnel, "", ""
		if webWay == lab.ViaMgmtProxy {
			ldapByConnect, oddPort, ldapPort = webWay, "SOCKS5 to a cloud suffix, on a port that is not LDAP's", "CONNECT to a cloud suffix, on an LDAP port"
		}
		compare(client.Connect, client.Echo, host+":6443", webWay, "")
		compare(client.Forward, client.HTTP, host+":80", webWay, "")
		compare(client.SOCKS5, client.LDAP, host+":389", lab.ViaTunnel, "")
		compare(client.SOCKS5, client.LDAP, host+":1389", lab.ViaTunnel, oddPort)
		compare(client.Connect, client.LDAP, host+":389", ldapByConnect, ldapPort)
		if host != somewhere { // the lab has no certificate for an address
			compare(client.Connect, client.HTTPS, host+":443", webWay, "")
			compare(client.SOCKS5, client.HTTPS, host+":443", lab.ViaTunnel, oddPort)
			compare(client.SOCKS5, client.LDAPS, host+":636", lab.ViaTunnel, "")
		}
	}
	compare(client.SOCKS5, client.HTTP, "idp.shared.test:80", lab.ViaTunnel, "")
	ldap, https := ":"+l.DirectPort(lab.LDAP), ":"+l.DirectPort(lab.HTTPS)
	compare(client.SOCKS5, client.LDAP, "dc.mgmt.test"+ldap, lab.ViaDirect, "")
	compare(client.Connect, client.HTTPS, "idp.mgmt.test"+https, "", "")
	labtest.Check(t, server.StopAgent())
	compare(client.SOCKS5, client.LDAP, "dc.shared.test"+ldap, lab.ViaDirect, "")
	compare(client.Connect, client.HTTPS, "login.microsoftonline.com:443", lab.ViaMgmtProxy, "")
	compare(client.Connect, client.HTTPS, "bypass.shared.test"+https, "", "")
	compare(client.Connect, client.HTTPS, "idp.shared.test"+https, "", "")
	if rows := strings.Count(differences, "\n") + 1; rows != len(listed) {
		t.Errorf("the page lists %d differences, and %d were found", rows, len(listed))
	}
}
