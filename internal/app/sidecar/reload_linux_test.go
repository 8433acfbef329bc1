package sidecar

import (
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/kegress/kegress/internal/app/config"
	"github.com/kegress/kegress/proxy"
)

// watched is a sidecar that does not listen, with a config file and a credentials file.
type watched struct {
	*sidecar
	t *testing.T
}

const settings = "konnectivity-mode: none\nhttps-proxy: proxy.test:3128\nproxy-credentials-file: login\n"

func startWatched(t *testing.T) watched {
	t.Chdir(t.TempDir())
	w, logs := watched{t: t}, &logQueue{out: io.Discard}
	w.write("config.yaml", settings)
	w.write("login", "bob:one")
	var err error
	w.sidecar, err = start(config.Sources{Preset: config.Serve, Parsed: new(pflag.FlagSet), Environ: []string{"KEGRESS_CONFIG=config.yaml"}}, logs)
	w.check(err)
	t.Cleanup(func() {
		_ = w.dialer.Close()
		logs.wait(time.Second)
	})
	return w
}

func (w watched) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w watched) write(name, text string) { w.check(os.WriteFile(name, []byte(text), 0o600)) }

// poll does what Run's ticker does, n times.
func (w watched) poll(n int) {
	for range n {
		if w.files.Due() {
			w.reload()
		}
	}
}

func (w watched) wantReloads(ok, failed float64) {
	w.t.Helper()
	families, err := w.registry.Gather()
	w.check(err)
	got := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() == "kegress_reloads_total" {
				got[m.GetLabel()[0].GetValue()] = m.GetCounter().GetValue()
			}
		}
	}
	if got["ok"] != ok || got["error"] != failed {
		w.t.Errorf("reloads: %v, want %v ok and %v failed", got, ok, failed)
	}
}

func (w watched) denies() bool {
	decision, err := w.dialer.Decide("a.test:1")
	w.check(err)
	return decision.Route == proxy.Deny
}

func TestAChangeIsCountedOnce(t *testing.T) {
	for name, c := range map[string]struct {
		config, login string
		ok, failed    float64
	}{
		"nothing":                             {},
		"the config":                          {config: "rule: a.test=deny", ok: 1},
		"the credentials":                     {login: "bob:three", ok: 1},
		"both":                                {config: "rule: a.test=deny", login: "bob:three", ok: 1},
		"a bad config":                        {config: "rule: a.test=nowhere", failed: 1},
		"bad credentials":                     {login: "bob", failed: 1},
		"the credentials, under a bad config": {config: "rule: [", login: "bob:three", ok: 1, failed: 1},
	} {
		t.Run(name, func(t *testing.T) {
			w := startWatched(t)
			if c.config != "" {
				w.write("config.yaml", settings+c.config)
			}
			if c.login != "" {
				w.write("login", c.login)
			}
			w.poll(3)
			if w.wantReloads(c.ok, c.failed); w.denies() != strings.HasSuffix(c.config, "deny") {
				t.Errorf("the rule is in force: %t", w.denies())
			}
		})
	}
}

func TestAChangeOutlastsALackOfDescriptors(t *testing.T) {
	w := startWatched(t)
	w.write("config.yaml", settings+"rule: a.test=deny")
	var limit syscall.Rlimit
	w.check(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	w.check(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
	w.poll(2)
	w.check(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
	if w.denies() {
		t.Fatal("the file was read without a descriptor")
	}
	w.poll(3)
	if w.wantReloads(1, 2); !w.denies() {
		t.Error("the change was never applied")
	}
}
