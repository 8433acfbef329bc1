package proxy

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
)

func TestReloadWarnsOfWhatItCannotApply(t *testing.T) {
	for want, change := range map[string]func(*Config){
		"":                      func(*Config) {},
		"Konnectivity.Address":  func(c *Config) { c.Konnectivity = Konnectivity{Address: "other.test:8090"} },
		"Konnectivity.UDS":      func(c *Config) { c.Konnectivity.UDS += "2" },
		"Konnectivity.Mode":     func(c *Config) { c.Konnectivity.Mode = "grpc" },
		"Konnectivity.Disabled": func(c *Config) { c.Konnectivity.Disabled = true },
		"DNS.Servers":           func(c *Config) { c.DNS.Servers = []string{"192.0.2.53"} },
		"DialTimeout":           func(c *Config) { c.DialTimeout = 1 },
	} {
		var log bytes.Buffer
		config := everything()
		config.Logger = slog.New(slog.NewTextHandler(&log, nil))
		d, err := New(config)
		if err != nil {
			t.Fatal(err)
		}
		change(&config)
		config.Routing.Rules = []Rule{{Pattern: "a.test", Route: Deny}}
		if err := d.Reload(config); err != nil || (log.Len() == 0) != (want == "") || !strings.Contains(log.String(), want) {
			t.Errorf("%s: got %v, and the log is %s", want, err, &log)
		}
		if decision, _ := d.Decide("a.test:1"); decision.Route != Deny {
			t.Errorf("%s: the rest was not applied", want)
		}
	}
}

func TestARuleKeepsANetworkBehindAScheme(t *testing.T) {
	config := everything()
	config.Routing.Rules = []Rule{{Pattern: "http://198.51.100.0/24", Route: Deny}}
	d, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	for address, want := range map[string]Route{"198.51.100.7:22": Deny, "198.51.101.0:22": Tunnel} {
		if got, _ := d.Decide(address); got.Route != want {
			t.Errorf("%s goes by %s", address, got.Route)
		}
	}
}

func TestAReloadKeepsAPolicyThatTheNextWouldOpen(t *testing.T) {
	config := everything()
	config.Routing.Allow, config.Routing.Rules = []string{".a.test"}, []Rule{{Pattern: ".a.test", Route: ManagementProxy}}
	d, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	empty, noProxy := config, config
	empty.Routing.Allow, noProxy.ManagementProxy = []string{}, Upstream{}
	for _, next := range []Config{empty, noProxy} {
		err := d.Reload(next)
		listed, _ := d.Decide("https://x.a.test")
		if other, _ := d.Decide("https://b.test"); err == nil || listed.Route != ManagementProxy || other.Route != Deny {
			t.Errorf("%v, and then %s and %s", err, listed.Route, other.Route)
		}
	}
}
