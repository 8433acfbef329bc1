package tunnel

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
)

func wantProxyURLError(t *testing.T, in, cause string) {
	t.Helper()
	u, err := ParseProxyURL(in)
	if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "secret") || strings.Contains(err.Error(), "bob") {
		t.Errorf("%q: got %v, %v; want an error about %q that quotes no credential", in, u, err, cause)
	}
}

func TestProxyListIsRefused(t *testing.T) {
	for _, list := range []string{
		"http://bob:secret1@a:3128,http://bob2:secret2@b:3128",
		"http://bob:secret1@a/,HTTPS://bob2:secret2@b/",
		"http://bob:secret,1@a,socks5://bob2:secret2@b",
		"bob:secret1@a:3128,bob2:secret2@b:3128",
		"bob:secret1@a.test,bob2:secret2@b.test",
		"bob:secret1@[fd00::1]:3128,secret2@b:3128",
		"http://a:3128,http://bob:secret@b:3128",
		"a,http://bob:secret@b",
		"a:3128,bob:secret@b:3128",
		"10.0.0.1,bob:secret@10.0.0.2",
		"a,b:2,bob:secret@c:3",
		"http://bob:secret@a:3128,http://b:3128",
		"bob:secret@a,b",
		"http://a:3128,http://b:3128",
		"a:3128,b:3128",
		"http=a:1,https=bob:secret@b:2",
		"HTTP=http://bob:secret@a:1,https=http://b:2",
		"https=bob:secret@b:2",
		"PROXY a:1,PROXY bob:secret@b:2",
	} {
		for _, separator := range []string{",", ";", "|", " ", ", ", " ; ", "\n"} {
			wantProxyURLError(t, strings.ReplaceAll(list, ",", separator), "list of proxies")
		}
	}
}

func TestAtSignInAPathNamesNoProxy(t *testing.T) {
	for _, in := range []string{
		"http://a:3128/path@x", "http://a:3128?u=x@y", "http://a:3128/?u=bob:secret@y", "http://a:3128#bob@x",
		"a:3128/path@x", "http://a/path@x", "http://a?u=bob:secret@y",
		"http://a:1?u=x@y:80", "http://a.test/path@x:80", "http://a.test:3128/path@x:80", "http://[fd00::1]:3128/path@x:80",
		"http://bob:secret@a:3128/path@x:80", "http://bob:secret/1@a.test?u=x@y",
	} {
		wantProxyURLError(t, in, "no path")
	}
}

func TestOrdinaryCredentialsNeedNoEscapes(t *testing.T) {
	for _, user := range []string{"bob", "bob.smith", "bob@corp.test", "corp.test/bob", `corp\bob`, "Bob Smith", "cn=bob,dc=corp"} {
		for _, password := range []string{
			"a,b", "a;b", "a|b", "correct horse battery", ",", "a,b:c", "1234,abc", "/abc", "12/ab", "2024#Summer", "a/b+c==", "a?b#c",
			"p@ss", "p@ss,word", "p@ss;w:rd", "p@ss/word", "p@ss,w@rd", "me@home.test,1", "a://b", "a,b://c", "a,http://b", "http=a",
		} {
			for _, scheme := range []string{"", "http://"} {
				wantCredentials(t, scheme+user+":"+password+"@p:3128", user, password)
			}
		}
	}
	wantCredentials(t, "http://to/ken@p:3128", "to/ken", "")
}

func TestEscapesSettleAnAmbiguousPassword(t *testing.T) {
	for _, password := range []string{"1234,a:b", "x@a:1;y", "x@a,http://y", "x@a.test/y", "3128/ab"} {
		wantCredentials(t, "http://"+url.UserPassword("bob.smith", password).String()+"@p:3128", "bob.smith", password)
		wantProxyURLError(t, "http://bob.smith:"+password+"@p:3128", "percent-encode")
	}
}

func wantCredentials(t *testing.T, in, user, password string) {
	t.Helper()
	u, err := ParseProxyURL(in)
	if err != nil || u.Address != "p:3128" || u.Authorization() != u.WithCredentials(user, password).Authorization() {
		t.Errorf("%q: got %v, %q, %v", in, u, u.Authorization(), err)
	}
}

func TestParseProxyURL(t *testing.T) {
	with := func(user, password string) string { return ProxyURL{}.WithCredentials(user, password).Authorization() }
	for in, want := range map[string][2]string{
		"proxy.test":                         {"http://proxy.test:80", ""},
		" Proxy.Test:3128\n":                 {"http://proxy.test:3128", ""},
		"HTTPS://proxy.test/":                {"https://proxy.test:443", ""},
		"http://[fd00::1]:8080":              {"http://[fd00::1]:8080", ""},
		"bob:secret@proxy.test:1":            {"http://xxxxx@proxy.test:1", with("bob", "secret")},
		"http://corp%5Cbob:secret%40%25@p:1": {"http://xxxxx@p:1", with(`corp\bob`, "secret@%")},
		"http://bob@corp:secret/#?@: ü+@p:1": {"http://xxxxx@p:1", with("bob@corp", "secret/#?@: ü+")},
		"bob:secret://x@p:1":                 {"http://xxxxx@p:1", with("bob", "secret://x")},
	} {
		u, err := ParseProxyURL(in)
		if err != nil || u.String() != want[0] || u.Authorization() != want[1] {
			t.Errorf("%q: got %v, %q, %v; want %q", in, u, u.Authorization(), err, want)
		}
		if printed := fmt.Sprintf("%v %+v %#v", u, &u, u); strings.Contains(printed, "Basic") {
			t.Errorf("printing shows credentials: %s", printed)
		}
	}
	for in, want := range map[string]string{
		"socks5://bob:secret@p:1080": "http or https",
		"http:/bob:secret@p":         `"://"`,
		"http://bob:secret%@p":       "%25",
		"http://bob:secret":          "port must be",
		"http://bob:secret@":         "host is empty",
		"http://p/secret.pac":        "no path",
		"http://a%3Ab:secret@p":      `":" in the user`,
	} {
		_, err := ParseProxyURL(in)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "write http://") || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v; want a redacted error about %s", in, err, want)
		}
	}
}
