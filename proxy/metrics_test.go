package proxy

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"
)

func TestDialersShareARegistry(t *testing.T) {
	registry := prometheus.NewRegistry()
	for range 2 {
		d, err := New(Config{
			Konnectivity: Konnectivity{Disabled: true}, Routing: Routing{Rules: []Rule{{Pattern: "a.test", Route: Deny}}},
			Registerer: prometheus.WrapRegistererWith(prometheus.Labels{"cluster": "a"}, registry), // a new value each time
		})
		if err != nil {
			t.Fatal(err)
		}
		if _, err := d.Dial("tcp", "a.test:1"); err == nil {
			t.Fatal("a denied target was dialled")
		}
		_ = d.Close()
	}
	families, err := registry.Gather()
	var counted float64
	for _, family := range families {
		if family.GetName() == "kegress_connections_total" {
			counted = family.GetMetric()[0].GetCounter().GetValue()
		}
	}
	if err != nil || counted != 2 {
		t.Errorf("%v dials were counted: %v", counted, err)
	}
}
