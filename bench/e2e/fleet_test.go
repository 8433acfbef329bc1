//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/process"
	"github.com/kegress/kegress/bench/internal/subject"
)

// fleetPatience outlasts a probe that a fault has caught halfway, and the next one.
const fleetPatience = time.Minute

// podMonitor returns the one endpoint of the PodMonitor, and the first port that it keeps.
func podMonitor(t *testing.T) (port string, relabelings, metricRelabelings []relabeling) {
	var monitor struct {
		Spec struct {
			Endpoints []struct {
				Port              string
				Relabelings       []relabeling
				MetricRelabelings []relabeling `yaml:"metricRelabelings"`
			} `yaml:"podMetricsEndpoints"`
		}
	}
	labtest.Check(t, yaml.Unmarshal([]byte(repoFile(t, "deploy/monitoring/podmonitor.yaml")), &monitor))
	e := monitor.Spec.Endpoints[0]
	if e.Port != "" {
		t.Error("HyperShift forwards a PodMonitor to the tenant if its first endpoint names a port")
	}
	port, _, _ = strings.Cut(e.Relabelings[0].Regex, "|")
	return port, e.Relabelings, e.MetricRelabelings
}

// relabeling is read in the operator's spelling, and written in Prometheus's.
type relabeling struct {
	Action       string   `yaml:"action" json:"action"`
	SourceLabels []string `yaml:"sourceLabels" json:"source_labels,omitempty"`
	TargetLabel  string   `yaml:"targetLabel" json:"target_label,omitempty"`
	Regex        string   `yaml:"regex" json:"regex,omitempty"`
	Replacement  string   `yaml:"replacement" json:"replacement,omitempty"`
}

func TestPodNetworkGetsOnlyMetrics(t *testing.T) {
	const patch = "deploy/sidecar/patch.yaml"
	name, _, _ := podMonitor(t)
	port := found(t, patch, `KEGRESS_METRICS_ADDRESS, value: ":(\d+)"`)[0]
	if ports := found(t, patch, `(name: \S+ containerPort: \d+)`); !slices.Equal(ports, []string{"name: " + name + ", containerPort: " + port}) {
		t.Errorf("the ports are %q, and the PodMonitor scrapes %s", ports, name)
	}
	if admin := found(t, patch, `KEGRESS_ADMIN_ADDRESS, value: "(.*)"`)[0]; !strings.HasPrefix(admin, "127.0.0.1:") {
		t.Errorf("the admin address is %s", admin)
	}
	if selector := found(t, "deploy/monitoring/podmonitor.yaml", `key: kegress, operator: In, values: \[(\w+)`)[0]; !strings.Contains(repoFile(t, patch), "labels: {kegress: "+selector+"}") {
		t.Errorf("the pods lack the labels %s", selector)
	}
}

// cluster is one namespace of the fleet: a lab and a sidecar of its own, so that all faults show at once.
type cluster struct {
	name, flags string
	// fault breaks it. Nil leaves it healthy.
	fault func(*cluster) error
	// alerts are all that it must raise, each as "name owner anchor".
	alerts []string

	lab     *lab.Lab
	tunnel  *lab.Tunnel
	gateway lab.Gateways
	sidecar subject.Endpoint
}

func (c *cluster) start(t *testing.T) {
	c.lab, c.tunnel = labtest.Start(t, lab.TunnelOptions{Mode: lab.HTTPConnect})
	if strings.Contains(c.flags, "--gateway") {
		c.gateway = labtest.Must(c.lab.StartGateways(lab.GatewayAddress))(t)
	}
	labtest.Check(t, os.WriteFile(c.lab.Path("config.yaml"), []byte("log-level: info"), 0o600))
	// Without a TTL, no cached answer outlives the DNS server.
	c.lab.DNS.Set("dc.corp.test", lab.Record{Addrs: []string{lab.AddressOf("dc.corp.test")}})
	running := labtest.Must(labtest.Must(subject.Kegress(labtest.Kegress(t)))(t).Start(subject.At(c.lab, c.tunnel), subject.Settings{
		Proxy: subject.ProxyAuth, Flags: "--metrics-address={admin} --config={dir}/config.yaml --dns-server={dns} --monitor-interval=1s " + c.flags,
	}))(t)
	t.Cleanup(running.Stop)
	c.sidecar = running.Endpoints[client.Connect]
}

func (c *cluster) visit(protocol client.Protocol, target string) error {
	return client.Visit{Protocol: protocol, Target: target, Token: c.name, Roots: c.lab.OriginCA.Pool}.Through(client.SOCKS5, c.sidecar.Address)
}

// logIn visits a directory through the tunnel, and a web site through the customer's proxy.
func (c *cluster) logIn(directory string) (errs [2]error) {
	var wg sync.WaitGroup
	wg.Go(func() { errs[0] = c.visit(client.LDAPS, directory+":636") })
	errs[1] = c.visit(client.HTTPS, "idp.public.test:443")
	wg.Wait()
	return errs
}

func fleet() []*cluster {
	const (
		monitors = "--monitor=ldaps://dc.corp.test,https://idp.public.test "
		gateway  = "--gateway=" + lab.GatewayAddress
		tunnel   = "KegressTunnelDown platform konnectivity"
	)
	failing := func(ownerAndAnchor string, more ...string) []string {
		return append(more, "KegressConnectionsFailing "+ownerAndAnchor, "KegressMonitorFailing "+ownerAndAnchor)
	}
	return []*cluster{
		{name: "at-rest"},
		{name: "typical", flags: monitors + gateway},
		{name: "no-agent", flags: monitors + gateway, alerts: failing("platform konnectivity", tunnel), fault: func(c *cluster) error { return c.tunnel.StopAgent() }},
		{name: "frozen-agent", flags: monitors, alerts: failing("platform agent", tunnel), fault: func(c *cluster) error {
			c.tunnel.Agent().Signal(syscall.SIGSTOP)
			return nil
		}},
		{name: "gateway-gone", flags: monitors + gateway, alerts: []string{"KegressGatewayBypassed platform gateway"}, fault: func(c *cluster) error {
			c.gateway.Kill()
			return nil
		}},
		{name: "proxy-407", flags: monitors, alerts: failing("customer customers-proxy", "KegressProxyRejectsCredentials customer customers-proxy"), fault: func(c *cluster) error {
			c.lab.Proxy.Password.Store(new("another"))
			return nil
		}},
		{name: "dns-down", flags: monitors, alerts: failing("customer dns"), fault: func(c *cluster) error {
			c.lab.DNS.Stop()
			return nil
		}},
		{name: "refused-target", flags: monitors, alerts: failing("customer target"), fault: func(c *cluster) error {
			for _, name := range []string{"dc.corp.test", "new.corp.test"} {
				c.lab.DNS.Set(name, lab.Record{Addrs: []string{lab.RefusingAddress}})
			}
			return nil
		}},
		{name: "bad-config", alerts: []string{"KegressReloadFailing platform reload"}, fault: func(c *cluster) error {
			return os.WriteFile(c.lab.Path("config.yaml"), []byte("no-such-key: 1"), 0o600)
		}},
	}
}

// prometheusAPI is the address of a Prometheus.
type prometheusAPI string

// startPrometheus scrapes the clusters as the operator would, and evaluates the rules.
func startPrometheus(t *testing.T, clusters []*cluster) prometheusAPI {
	w := &world{T: t, dir: t.TempDir()}
	port, relabelings, metricRelabelings := podMonitor(t)
	var targets []string
	for _, c := range clusters {
		// The operator's job finds each port of a pod. Any other than kegress's would be a target that is down, and raise an alert.
		const target = "{targets: [%q], labels: {namespace: %s, pod: oauth, container: kegress, __meta_kubernetes_pod_container_port_name: %s}}"
		targets = append(targets, fmt.Sprintf(target, c.sidecar.Admin, c.name, port), fmt.Sprintf(target, "127.0.0.1:1", c.name, "https"))
	}
	// A probe that a fault catches halfway may name another hop. That alert would be pending for two minutes.
	rules := w.write("alerts.yaml", strings.Replace(repoFile(t, "deploy/alerts.yaml"), "kegress_monitor_failing[2m]", "kegress_monitor_failing[3s]", 1))
	w.write("prometheus.yaml", fmt.Sprintf(`global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs: [{job_name: monitoring/kegress, static_configs: [%s], relabel_configs: %s, metric_relabel_configs: %s}]`,
		rules, strings.Join(targets, ", "), labtest.Must(json.Marshal(relabelings))(t), labtest.Must(json.Marshal(metricRelabelings))(t)))
	address := "127.0.0.1:" + labtest.Must(process.FreePort())(t)
	w.start(t, "prometheus", nil, "prometheus --config.file=DIR/prometheus.yaml --storage.tsdb.path=DIR/data --web.listen-address="+address)
	return prometheusAPI(address)
}

// promData has the fields of a query's answer and of the list of alerts.
type promData struct {
	Result []struct{ Value [2]json.RawMessage }
	Alerts []struct{ Labels, Annotations map[string]string }
}

func (p prometheusAPI) get(path string) (promData, error) {
	var answer struct {
		Error string
		Data  promData
	}
	resp, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: fleetPatience}).Get("http://" + string(p) + "/api/v1/" + path)
	if err != nil {
		return answer.Data, err
	}
	defer resp.Body.Close()
	if err = json.NewDecoder(resp.Body).Decode(&answer); answer.Error != "" {
		err = fmt.Errorf("it was refused: %s", answer.Error)
	}
	return answer.Data, err
}

// value waits until a query has a number, and returns that.
func (p prometheusAPI) value(t *testing.T, query string) (value float64) {
	t.Helper()
	labtest.Eventually(t, fleetPatience, func() error {
		data, err := p.get("query?query=" + url.QueryEscape(query))
		if err != nil {
			return fmt.Errorf("%s: %w", query, err)
		}
		for _, sample := range data.Result {
			if text := strings.Trim(string(sample.Value[1]), `"`); text != "NaN" {
				value, err = strconv.ParseFloat(text, 64)
				return err
			}
		}
		return fmt.Errorf("%s has no data", query)
	})
	return value
}

// raises compares the pending alerts with those wanted. deploy/alerts_test.yaml holds the time until they fire.
func (p prometheusAPI) raises(want []string) error {
	data, err := p.get("alerts")
	var got []string
	for _, alert := range data.Alerts {
		_, anchor, _ := strings.Cut(alert.Annotations["runbook_url"], "#")
		got = append(got, strings.Join([]string{alert.Labels["namespace"], alert.Labels["alertname"], alert.Labels["owner"], anchor}, " "))
	}
	slices.Sort(got)
	if got, want = slices.Compact(got), slices.Sorted(slices.Values(want)); err == nil && !slices.Equal(got, want) {
		err = fmt.Errorf("the alerts are\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
	return err
}

// breakAll brings about each fault and has users meet it. It returns the alerts that are due.
func breakAll(t *testing.T, clusters []*cluster) (alerts []string) {
	var users sync.WaitGroup
	defer users.Wait()
	for _, c := range clusters {
		if c.fault == nil {
			continue
		}
		labtest.Check(t, c.fault(c))
		for range 5 {
			users.Go(func() { c.logIn("new.corp.test") }) // a name that no cache has
		}
		for _, alert := range c.alerts {
			alerts = append(alerts, c.name+" "+alert)
		}
	}
	return alerts
}

func TestFleet(t *testing.T) {
	sh(t, "ip", "link", "set", "lo", "up")
	clusters := fleet()
	for _, c := range clusters {
		c.start(t)
	}
	p, typical := startPrometheus(t, clusters), clusters[1]
	for _, c := range clusters[1:] {
		if errs := c.logIn("dc.corp.test"); errs != [2]error{} {
			t.Fatalf("%s, while healthy: %v", c.name, errs)
		}
	}
	p.value(t, fmt.Sprint("count(kegress:connections:increase10m) == ", len(clusters)-1))
	p.value(t, "sum(kegress_monitor_up) == 14")
	labtest.Check(t, p.raises(nil))

	// A healthy cluster has its stray failures, too few for an alert.
	for range 10 {
		typical.logIn("dc.corp.test")
	}
	for _, target := range []string{lab.RefusingAddress + ":636", "dc.missing.test:636", "forbidden.public.test:443"} {
		if typical.visit(client.LDAPS, target) == nil {
			t.Fatalf("%s was reached", target)
		}
	}
	alerts := breakAll(t, clusters)
	p.value(t, `count(kegress:failures:increase10m{namespace="typical"}) == 3`)
	labtest.Eventually(t, fleetPatience, func() error { return p.raises(alerts) })

	t.Run("dashboard", func(t *testing.T) { checkDashboard(t, p) })
	t.Run("series", func(t *testing.T) { checkSeries(t, p) })
}

func checkDashboard(t *testing.T, p prometheusAPI) {
	const file = "deploy/monitoring/dashboard.json"
	var dashboard struct {
		Panels []struct {
			Type, Title, Description string
			Targets                  []struct{ Expr string }
		}
	}
	labtest.Check(t, json.Unmarshal([]byte(repoFile(t, file)), &dashboard))
	variables := strings.NewReplacer("$cluster", "typical", "$__rate_interval", "2m")
	for _, panel := range dashboard.Panels {
		if panel.Type != "row" && (len(panel.Targets) == 0 || panel.Description == "") {
			t.Errorf("%q has no query, or no description", panel.Title)
		}
		for _, target := range panel.Targets {
			p.value(t, variables.Replace(target.Expr))
		}
	}
	p.value(t, found(t, file, `label_values\((\w+), namespace\)`)[0]+`{namespace="typical"}`)
}

// checkSeries holds docs/monitoring.md to its numbers. They are rounded up, since the runtime's series vary with Go.
func checkSeries(t *testing.T, p prometheusAPI) {
	scraped := func(namespace string) [2]int {
		selector := fmt.Sprintf("{namespace=%q}", namespace)
		return [2]int{int(p.value(t, "scrape_samples_scraped"+selector)), int(p.value(t, "scrape_samples_post_metric_relabeling"+selector))}
	}
	rest, worst := scraped("at-rest"), seriesBound(t)
	own := int(p.value(t, `count({__name__=~"kegress_.*", namespace="at-rest"})`))
	for row, counts := range map[string][2]int{"At rest": rest, "Typical": scraped("typical"), "Upper bound": {worst[0] + rest[0] - own, worst[1] + rest[1] - own}} {
		var stated [2]int
		cells := found(t, "docs/monitoring.md", `\| `+row+`[^|]*\| ([\d,]+ \| [\d,]+) \|`)[0]
		labtest.Must(fmt.Sscanf(strings.ReplaceAll(cells, ",", ""), "%d | %d", &stated[0], &stated[1]))(t)
		t.Logf("%s: %d exported, %d stored", row, counts[0], counts[1])
		for i, count := range counts {
			if count > stated[i] || count < stated[i]*4/5 {
				t.Errorf("%s: %d series, where the docs state %d", row, count, stated[i])
			}
		}
	}
}

// seriesBound multiplies out the labels of kegress's own metrics, before and after the PodMonitor's drops.
func seriesBound(t *testing.T) [2]int {
	count := func(file, kind string) int { return len(found(t, "internal/"+file, `\b`+kind+` = "(.+)"`)) }
	routes, classes := count("core/route/decision.go", "Route"), count("core/route/decision.go", "Class")
	hops, causes, stages := count("core/fault/fault.go", "Hop"), count("core/fault/fault.go", "Cause"), count("base/trace/trace.go", "Stage")
	monitors := labtest.Must(strconv.Atoi(found(t, "internal/app/config/monitor.go", `maxMonitors = (\d+)`)[0]))(t)
	const histogram, sumAndCount, others = 13, 2, 25
	// A route or a class may also be "none", and a result "ok". The route "deny" never dials.
	counters := (routes+1)*(classes+1)*(causes+1) + (routes+1)*hops*causes + routes*2 + monitors*4 + others
	return [2]int{counters + (routes-1)*(stages+1)*histogram, counters + (routes-1)*(histogram+stages*sumAndCount)}
}
