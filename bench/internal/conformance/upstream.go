package conformance

import (
	"encoding/base64"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/subject"
)

// failsWeb requires that web traffic to host fails, and returns how.
func (t *T) failsWeb(host string) error {
	protocol, port := t.web()
	return t.fails(protocol, host+":"+port)
}

func upstreamCases() []Case {
	const proxied = lab.ViaTunnelProxy
	via := func(id, reason string, setting subject.ProxySetting) []Case {
		return webGoes("upstream/"+id, Contract, reason, proxied, lab.PublicZone).with(subject.Settings{Proxy: setting}).on(client.Connect, client.Forward)
	}
	named := func(id, reason string, setting subject.ProxySetting, label string, status int, phrase string, code int) Case {
		return check("upstream/"+id, Choice, reason, func(t *T) {
			t.refused(t.failsWeb(label+t.host(lab.PublicZone)), status, phrase, code)
			if label != "" { // the fault is this host's alone
				t.goes(proxied, client.HTTPS, t.public("443"))
			}
		}).with(subject.Settings{Proxy: setting}).needing("{https_proxy}")
	}
	opens := func(id string, level Level, reason string) Case {
		return check("upstream/reply-"+id, level, reason, func(t *T) { t.goes(proxied, client.Echo, id+"."+t.public("7")) }).needing("{https_proxy}")
	}
	return slices.Concat(
		via("no-scheme", "A proxy URL without a scheme means http://.", subject.ProxyNoScheme),
		via("tls", "An https:// proxy is reached with TLS.", subject.ProxyTLS),
		via("credentials", "The proxy gets the decoded user and password (RFC 7617).", subject.ProxyAuth),
		named("407", "A 407 is named, and is not passed on as the client's to answer.", subject.ProxyNoAuth, "", http.StatusBadGateway, "customer-proxy: proxy 407", 2).on(client.Fronts...),
		named("403", "A 403 is named without waiting for the proxy to close.", "", "forbidden.", http.StatusForbidden, "customer-proxy: proxy 403", 2).onStreams(),
		[]Case{
			named("dead", "A proxy that refuses connections is named as the hop.", subject.ProxyDead, "", http.StatusBadGateway, "customer-proxy: refused", 0),
			named("garbage", "A reply that is not HTTP is named.", "", "garbage.", http.StatusBadGateway, "customer-proxy: bad reply", 0),
			named("endless", "A reply whose head does not end is cut off.", "", "endless.", http.StatusBadGateway, "customer-proxy: bad reply", 0),
			named("mute", "A proxy that never answers runs into the dial's deadline.", "", "mute.", http.StatusGatewayTimeout, "customer-proxy: timeout", 0).flags("--dial-timeout=2s"),
			named("untrusted", "An https:// proxy's certificate is verified.", subject.ProxyTLS, "", http.StatusBadGateway, "customer-proxy: tls failure", 0).flags("SSL_CERT_FILE={ca}"),
			webGoes("upstream/ca-flag", Choice, "--proxy-ca-path is trusted besides the system's roots.", proxied, lab.PublicZone).
				with(subject.Settings{Proxy: subject.ProxyTLS, Flags: "SSL_CERT_FILE={ca} --proxy-ca-path={proxy_ca}"}),
			opens("created", Standard, "Any 2xx opens the tunnel (RFC 9110, 9.3.6)."),
			opens("framed", Standard, "A 2xx's Content-Length and Transfer-Encoding are ignored (RFC 9110, 9.3.6)."),
			opens("interim", Standard, "A 1xx before the 2xx is skipped (RFC 9110, 15.2)."),
			opens("old", Choice, "An HTTP/1.0 reply with bare LFs is understood."),
			check("upstream/greeting", Contract, "A greeting that arrives with the proxy's 200 is not lost.", func(t *T) {
				conn := t.open(t.public("22"))
				t.exchange(conn, "", lab.Greeting)
				t.exchange(conn, "way "+t.token()+"\n", "tunnel-proxy\n")
			}).needing("{https_proxy}"),
			check("upstream/refusal-is-final", Contract, "What the proxy refuses does not go round it.", func(t *T) {
				t.goes(proxied, client.HTTPS, t.anywhere(lab.SharedZone, lab.HTTPS))
				_ = t.fails(client.HTTPS, "forbidden."+t.anywhere(lab.SharedZone, lab.HTTPS))
				t.saw(lab.Proxied, "forbidden."+t.id)
			}).needing("{https_proxy}"),
			check("upstream/credentials-stay", Contract, "The proxy's credentials do not reach an origin.", func(t *T) {
				_, seen := t.fetch("/")
				t.want(seen.Header["Proxy-Authorization"] == nil, "no Proxy-Authorization", "%v", seen.Header)
			}).by(client.Forward).with(subject.Settings{Proxy: subject.ProxyAuth}),
			check("upstream/credentials-secret", Contract, "Credentials reach neither the log nor the client.", func(t *T) {
				conn := t.dial()
				t.send(conn, client.Request(client.Connect, t.public("443")))
				resp := t.response(conn, http.MethodGet)
				said := resp.Status + t.body(resp) + t.proxy.Process.Log()
				basic := base64.StdEncoding.EncodeToString([]byte(lab.ProxyUser + ":" + subject.WrongPassword))
				t.want(resp.StatusCode != http.StatusOK && !strings.Contains(said, subject.WrongPassword) && !strings.Contains(said, basic), "a refusal without the password", "%.300q", said)
				t.lab.Proxy.Password.Store(new(subject.WrongPassword))
				t.ok(t.try(proxied, t.newVisit(client.HTTPS, t.public("443"))), "the same request to work once the password is right, as the positive control")
			}).with(subject.Settings{Proxy: subject.ProxyWrongAuth}).alone(ownLab),
			check("upstream/plain-url", Standard, "The proxy gets a plain request's URL unchanged (RFC 9110, 7.7).", func(t *T) {
				u := url.URL{Scheme: "http", Host: t.host(lab.PublicZone), Opaque: "//" + t.host(lab.PublicZone) + "/a%2Fb//c", RawQuery: "x=1;y"}
				t.send(t.dial(), "GET "+u.String()+" HTTP/1.1\r\nHost: "+u.Host+"\r\n\r\n")
				t.saw(lab.Proxied, u.String())
			}).by(client.Forward).needing("{http_proxy}"),
		},
	)
}

func cloudCases() []Case {
	direct, managed := subject.Settings{CloudDirect: true}, subject.Settings{CloudDirect: true, MgmtProxy: true}
	cloud := func(id string, level Level, reason string, settings subject.Settings, way lab.Way, zones ...string) Case {
		return check("cloud/"+id, level, reason, func(t *T) {
			protocol, _ := t.web()
			for _, zone := range zones {
				t.goes(way, protocol, t.anywhere(zone, lab.Service(protocol)))
			}
		}).with(settings)
	}
	const aws = "amazonaws.com"
	return slices.Concat(
		cloud("direct", Contract, "A cloud API is dialled from the management network.", direct, lab.ViaDirect, aws, "azure.com", "cloud.ibm.com").on(client.Fronts...),
		cloud("mgmt-proxy", Contract, "A cloud API goes through the management cluster's proxy.", managed, lab.ViaMgmtProxy, aws).on(client.Fronts...),
		[]Case{
			cloud("mgmt-no-proxy", Contract, "The management cluster's NO_PROXY is honoured.", managed, lab.ViaDirect, "private.amazonaws.com"),
			cloud("off", Contract, "Unless asked, a cloud API is a host like any other.", subject.Settings{MgmtProxy: true}, lab.ViaTunnelProxy, aws).needing("{https_proxy}"),
			cloud("others-stay", Contract, "Other hosts never use the management cluster's proxy.", managed, lab.ViaTunnelProxy, lab.SharedZone, "amazonaws.com.shared.test").needing("{https_proxy}"),
			cloud("partitions", Choice, "Every AWS partition, Azure's sovereign clouds and GCP count.", direct, lab.ViaDirect,
				"amazonaws.com.cn", "amazonaws.eu", "api.aws", "c2s.ic.gov", "hci.ic.gov", "sc2s.sgov.gov", "cloud.adc-e.uk",
				"microsoftonline.us", "usgovcloudapi.net", "chinacloudapi.cn", "googleapis.com"),
			cloud("customer-machines", Choice, "A customer's load balancers and machines are no cloud APIs.", direct, lab.ViaTunnelProxy,
				"us-east-1.elb.amazonaws.com", "elb.eu-west-1.amazonaws.com", "eu-west-1.compute.amazonaws.com", "compute-1.amazonaws.com", "cloudapp.azure.com").needing("{https_proxy}"),
			cloud("list-flags", Choice, "--cloud-api-hosts changes the list.", subject.Settings{CloudDirect: true, Flags: "--cloud-api-hosts=default,.cloud.test"}, lab.ViaDirect, "cloud.test", aws),
			cloud("exclude-flag", Choice, "--cloud-api-exclude makes exceptions.", subject.Settings{CloudDirect: true, Flags: "--cloud-api-exclude=.s3.*.amazonaws.com"}, lab.ViaTunnelProxy, "s3.eu-west-1.amazonaws.com"),
			cloud("proxy-with-cloud-name", Contract, "A customer's proxy with a cloud's name is still reached through the tunnel.",
				subject.Settings{CloudDirect: true, Proxy: subject.ProxyCloudName}, lab.ViaTunnelProxy, lab.SharedZone),
			cloud("no-agent", Contract, "A cloud controller reaches its API before any agent exists.", managed, lab.ViaMgmtProxy, aws).alone(ownLab).after(stopAgent),
			cloud("no-server", Contract, "And before the Konnectivity server does.", direct, lab.ViaDirect, aws).alone(ownLab).after(func(t *T) { t.tunnel.StopServer() }),
		},
		check("cloud/direct-deny", Choice, "A name that leads to the pod's own loopback is not dialled.", func(t *T) {
			protocol, _ := t.web()
			t.refused(t.fails(protocol, t.anywhere(aws, lab.Service(protocol))), http.StatusForbidden, "denied", 2)
		}).with(subject.Settings{CloudDirect: true, Flags: "--direct-deny=default"}).on(client.Fronts...),
		check("cloud/loop", Choice, "A management proxy that is kegress itself is refused, not followed for ever.", func(t *T) {
			t.refused(t.failsWeb(t.host(aws)), http.StatusLoopDetected, "loop", 1)
		}).with(subject.Settings{CloudDirect: true, Flags: "HTTP_PROXY=127.0.0.1:{port} HTTPS_PROXY=127.0.0.1:{port}"}).on(client.Fronts...),
	)
}
