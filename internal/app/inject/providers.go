package inject

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kegress/kegress/internal/app/config"
	"github.com/kegress/kegress/internal/app/kube"
)

// auto stands, in the key monitor, for the identity providers of the namespace's HostedControlPlane.
const auto = "auto"

// provider is one of spec.configuration.oauth.identityProviders. All of it is the tenant's text.
type provider struct {
	Name, Type                                string
	BasicAuth, GitHub, GitLab, Keystone, LDAP remote
	OpenID                                    remote
}

// remote has the fields of all types of provider.
type remote struct {
	URL, Issuer, Hostname string
	Insecure              bool
	// CA is a ConfigMap, which HyperShift copies to the control plane's namespace.
	CA, TLSClientCert named
}

// calls returns what the OAuth server calls in a login. Some types of provider make it call nothing.
func (p provider) calls() (urls []string, _ remote) {
	switch p.Type {
	case "OpenID":
		return []string{strings.TrimRight(p.OpenID.Issuer, "/") + "/.well-known/openid-configuration"}, p.OpenID
	case "LDAP":
		return []string{p.LDAP.URL}, p.LDAP
	case "BasicAuth":
		return []string{p.BasicAuth.URL}, p.BasicAuth
	case "Keystone":
		return []string{p.Keystone.URL}, p.Keystone
	case "GitLab":
		return []string{p.GitLab.URL}, p.GitLab
	case "Google":
		return []string{"https://www.googleapis.com/oauth2/v3/userinfo"}, remote{}
	case "GitHub":
		if p.GitHub.Hostname != "" {
			return []string{"https://" + p.GitHub.Hostname + "/api/v3/user"}, p.GitHub
		}
		return []string{"https://github.com/login/oauth/access_token", "https://api.github.com/user"}, p.GitHub
	}
	return nil, remote{}
}

// logins is what an OAuth pod's sidecars are to monitor.
type logins struct {
	urls []string
	ca   string
	// skipped says what the tenant has that is not among them, and why.
	skipped []string
}

// ownLogins are those that the settings name themselves.
func (f Features) ownLogins() logins {
	l := logins{ca: valueOf(f.MonitorCA)}
	for _, url := range valueOf(f.Monitor) {
		if url != auto {
			l.urls = append(l.urls, config.MonitorItem(url))
		}
	}
	return l
}

func (f Features) findsLogins() bool { return slices.Contains(valueOf(f.Monitor), auto) }

func (f Features) withoutAuto() Features {
	f.Monitor = new(slices.DeleteFunc(slices.Clone(valueOf(f.Monitor)), func(url string) bool { return url == auto }))
	return f
}

// addProviders fails only if the API server does. What the tenant wrote can keep nothing but its own provider from being monitored.
func (l *logins) addProviders(ctx context.Context, read Reader, namespace string, oauth *Pod) error {
	var planes struct {
		Items []struct {
			Spec struct {
				Configuration struct {
					OAuth struct{ IdentityProviders []provider }
				}
			}
		}
	}
	err := readInto(ctx, read, &planes, "apis/hypershift.openshift.io/v1beta1/namespaces", namespace, "hostedcontrolplanes")
	if err != nil && !errors.Is(err, kube.ErrNotFound) {
		return fmt.Errorf("its HostedControlPlane cannot be read: %w", err)
	}
	for _, plane := range planes.Items {
		for _, p := range plane.Spec.Configuration.OAuth.IdentityProviders {
			if err := l.addProvider(ctx, read, namespace, oauth, p); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *logins) addProvider(ctx context.Context, read Reader, namespace string, oauth *Pod, p provider) error {
	called, at := p.calls()
	if len(called) == 0 {
		return nil
	}
	urls, err := l.with(called, p.Type == "LDAP", at, oauth)
	if err != nil {
		l.skip(p, err)
		return nil
	}
	ca, err := readCA(ctx, read, namespace, at.CA.Name)
	switch {
	case err != nil:
		return fmt.Errorf("a provider's CA cannot be read: %w", err)
	case at.CA.Name != "" && ca == "":
		l.skip(p, errors.New("its CA's ConfigMap has no certificate under ca.crt"))
	case strings.Contains(l.ca, ca):
		l.urls = urls
	case len(l.ca)+len(ca) >= maxCA:
		l.skip(p, fmt.Errorf("the CAs would be longer than %d KiB", maxCA>>10))
	default:
		l.urls = urls
		l.ca += "\n" + ca
	}
	return nil
}

// with returns l's URLs and those of one more provider.
func (l *logins) with(called []string, isLDAP bool, at remote, oauth *Pod) ([]string, error) {
	if at.TLSClientCert.Name != "" {
		return nil, errors.New("it asks for a client certificate, which a probe does not have")
	}
	urls := slices.Clone(l.urls)
	for _, raw := range called {
		url, err := probeURL(raw, isLDAP, at.Insecure)
		if err != nil {
			return nil, err
		}
		if oauth.bypassesSidecars(url) {
			return nil, errors.New("the OAuth server reaches it without a sidecar")
		}
		if urls, err = config.AddMonitor(urls, url); err != nil {
			return nil, err
		}
	}
	return urls, nil
}

func (l *logins) skip(p provider, why error) {
	if len(l.skipped) < maxSkipped {
		l.skipped = append(l.skipped, fmt.Sprintf("the provider %.64q is not monitored: %v", p.Name, why))
	}
}

const maxSkipped = 8

// readCA returns the certificates of a ConfigMap's ca.crt, and nothing else that may be there.
func readCA(ctx context.Context, read Reader, namespace, name string) (string, error) {
	if validation.IsDNS1123Subdomain(name) != nil { // so it cannot lead to another path
		return "", nil
	}
	var file struct{ Data map[string]string }
	err := readInto(ctx, read, &file, "api/v1/namespaces", namespace, "configmaps", name)
	if err != nil && !errors.Is(err, kube.ErrNotFound) {
		return "", err
	}
	var certificates []byte
	for block, rest := pem.Decode([]byte(file.Data["ca.crt"])); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err == nil {
			certificates = append(certificates, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: block.Bytes})...)
		}
	}
	return string(certificates), nil
}
