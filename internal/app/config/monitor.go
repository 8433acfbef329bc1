package config

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/kegress/kegress/internal/app/monitor"
	"github.com/kegress/kegress/internal/core/route"
	"github.com/kegress/kegress/internal/core/secrets"
)

// maxMonitors bounds the series that a sidecar exports.
const maxMonitors = 16

// strayAt finds an @ after the host. An unescaped password may end there, and would become part of a label.
var strayAt = regexp.MustCompile(`://.*[/?#].*@`)

var (
	ldapWithDN = regexp.MustCompile(`(?i)^ldaps?://[^/]*/.*=`)
	ldapFilter = regexp.MustCompile(`\?\(.*\)$`)
)

// monitorURLs puts an LDAP URL together again, whose commas and spaces have split it.
func (o *Options) monitorURLs() (urls []string) {
	for _, item := range o.Monitor.items {
		last := len(urls) - 1
		if _, _, err := route.ParseURL(item); err != nil && !strings.Contains(item, "://") && last >= 0 && ldapWithDN.MatchString(urls[last]) {
			urls[last] += "," + item
		} else {
			urls = append(urls, item)
		}
	}
	return urls
}

// SplitMonitors returns the URLs in a value of --monitor.
func SplitMonitors(value string) []string {
	return (&Options{Monitor: list{items: fields(value)}}).monitorURLs()
}

// MonitorItem returns a URL as it must stand in a value of --monitor, which a space in an LDAP name would split.
func MonitorItem(url string) string {
	if !ldapWithDN.MatchString(url) || strings.Count(url, "://") > 1 {
		return url
	}
	return strings.Join(strings.Fields(url), "%20")
}

// AddMonitor returns urls with one more, unless they have its name already. It fails if --monitor would not take them.
func AddMonitor(urls []string, url string) ([]string, error) {
	urls = SplitMonitors(strings.Join(urls, " "))
	if slices.ContainsFunc(urls, func(other string) bool { return withoutSecrets(other) == withoutSecrets(url) }) {
		return urls, nil
	}
	if _, _, err := route.ParseURL(url); err != nil {
		return nil, err
	}
	if len(urls) >= maxMonitors {
		return nil, fmt.Errorf("there are %d URLs already", maxMonitors)
	}
	return append(urls, url), nil
}

// MonitorTargets returns the targets of --monitor.
func (o *Options) MonitorTargets() (targets []monitor.Target, err error) {
	urls := o.monitorURLs()
	switch {
	case len(urls) > maxMonitors:
		return nil, fmt.Errorf("--monitor takes at most %d URLs", maxMonitors)
	case o.MonitorInterval > 0 && o.MonitorInterval < time.Second:
		return nil, errors.New("--monitor-interval must be at least 1s")
	}
	for i, raw := range urls {
		// Neither the item nor the parser's error is quoted: they may hold a password.
		if _, _, err := route.ParseURL(raw); err != nil || strayAt.MatchString(ldapFilter.ReplaceAllString(raw, "")) {
			return nil, fmt.Errorf("--monitor, item %d: write a URL such as https://idp.example, or host:port; percent-encode a password, and any , ; or @ after the host", i+1)
		}
		name := withoutSecrets(raw)
		if slices.ContainsFunc(targets, func(t monitor.Target) bool { return t.Name == name }) {
			return nil, fmt.Errorf("--monitor has %s twice", name)
		}
		targets = append(targets, monitor.Target{URL: raw, Name: name})
	}
	return targets, nil
}

// MonitorRoots returns the CAs that the monitor trusts. Nil is the system's.
func (o *Options) MonitorRoots() (*x509.CertPool, error) {
	return secrets.LoadRoots(secrets.PEM{File: o.MonitorCA}, "--monitor-ca-path")
}

// withoutSecrets drops a URL's credentials and query.
func withoutSecrets(raw string) string {
	if !strings.Contains(raw, "://") {
		return raw[strings.LastIndexByte(raw, '@')+1:]
	}
	u, err := url.Parse(raw)
	if err != nil {
		return "(malformed)"
	}
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}

// A frozen agent is told from a silent DNS server or proxy only after several seconds.
func (o *Options) warnOfHastyProbes() {
	if len(o.Monitor.items) > 0 && o.DialTimeout > 0 && o.DialTimeout < 10*time.Second {
		o.Warnings = append(o.Warnings, "with a --dial-timeout under 10s, the monitor may blame a frozen agent on DNS or the customer's proxy")
	}
}
