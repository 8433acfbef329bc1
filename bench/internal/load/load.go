// Package load measures proxies against each other on the lab. All its traffic
// goes to the lab, and every loop is bounded in count and time.
package load

import (
	"context"
	"fmt"
	"math"
	"net"
	"slices"
	"time"

	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/subject"
)

// Bare names the reference that uses the tunnel without any sidecar.
const Bare = "bare"

// Options describes a run.
type Options struct {
	Subjects []subject.Subject
	// Bare adds that reference.
	Bare      bool
	Scenarios []string
	Routes    []lab.Way
	Modes     []string
	Rounds    int
	// Konnectivity is the server and agent of every tunnel.
	Konnectivity lab.Binaries
	// Duration is how long each timed scenario runs in a round.
	Duration time.Duration
	// RTT is added between the Konnectivity server and agent.
	RTT time.Duration
	// Rate is the open-loop scenario's connections a second.
	Rate    int
	Clients int
	// Idle is how many connections the idle scenario holds.
	Idle int
	// NoProxyEntries pads the NO_PROXY list.
	NoProxyEntries int
	// MemoryLimit, if set, is each kegress's in MiB. Its gateways then have deploy/'s.
	MemoryLimit int
	// Port53 is as in lab.Options.
	Port53 bool
	// Progress, if set, is told what is about to be measured.
	Progress func(string)
	// LoginFailed is told why each login failed that no fault struck.
	LoginFailed func(contender string, err error)
}

// Series is one figure of one contender, over the rounds.
type Series struct {
	Scenario  string  `json:"scenario"`
	Metric    string  `json:"metric"`
	Unit      string  `json:"unit"`
	Route     lab.Way `json:"route"`
	Contender string  `json:"contender"`
	Mode      string  `json:"mode"`
	// Values has one figure for each round that gave one.
	Values []float64 `json:"values"`
}

// Median returns the middle value.
func (s Series) Median() float64 {
	sorted := slices.Sorted(slices.Values(s.Values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// HigherIsBetter holds for rates.
func (s Series) HigherIsBetter() bool { return s.Unit == perSecond || s.Unit == megabytesPerSecond }

// Result is a whole run.
type Result struct {
	Rounds         int          `json:"rounds"`
	Seconds        float64      `json:"seconds"`
	RTTMillis      float64      `json:"rtt_ms"`
	Rate           int          `json:"rate"`
	Clients        int          `json:"clients"`
	Idle           int          `json:"idle"`
	NoProxyEntries int          `json:"no_proxy_entries"`
	MemoryLimit    int          `json:"memory_limit_mib,omitempty"`
	Konnectivity   lab.Versions `json:"konnectivity,omitzero"`
	Series         []Series     `json:"series"`
	// Failures lists the measurements that were dropped because an operation failed.
	Failures []string `json:"failures,omitempty"`
}

type figure struct {
	metric, unit string
	value        float64
}

// Run measures. Within each round the contenders take turns, starting with another each time.
func Run(ctx context.Context, o Options) (*Result, error) {
	if err := checkRoom(o); err != nil {
		return nil, err
	}
	versions, err := o.Konnectivity.Versions()
	if err != nil {
		return nil, err
	}
	l, err := lab.Start(lab.Options{RSA: true, Quiet: true, Port53: o.Port53})
	if err != nil {
		return nil, err
	}
	defer l.Close()
	contenders, err := startContenders(l, o)
	if err != nil {
		return nil, err
	}
	result := &Result{
		Rounds: o.Rounds, Seconds: o.Duration.Seconds(), RTTMillis: o.RTT.Seconds() * 1000,
		Rate: o.Rate, Clients: o.Clients, Idle: o.Idle, NoProxyEntries: o.NoProxyEntries, MemoryLimit: o.MemoryLimit, Konnectivity: versions,
	}
	for _, s := range scenarios {
		for _, route := range o.Routes {
			if !slices.Contains(o.Scenarios, s.name) || s.tunnelOnly && route != lab.ViaTunnel {
				continue
			}
			for turn := range o.Rounds * len(contenders) {
				round := turn / len(contenders)
				c := contenders[(turn+round)%len(contenders)]
				if ctx.Err() != nil {
					return nil, ctx.Err()
				}
				if !c.serves(s, route, o) {
					continue
				}
				label := fmt.Sprintf("%s, %s, round %d of %d: %s (%s)", s.name, route, round+1, o.Rounds, c.name, c.place.Mode)
				if o.Progress != nil {
					o.Progress(label)
				}
				figures, err := c.takeTurn(s, route, o)
				if err != nil {
					result.Failures = append(result.Failures, label+": "+err.Error())
					continue
				}
				result.add(Series{Scenario: s.name, Route: route, Contender: c.name, Mode: c.place.Mode}, figures)
			}
		}
	}
	return result, nil
}

func (c contender) takeTurn(s scenario, route lab.Way, o Options) ([]figure, error) {
	if s.own != nil {
		return s.own(c, o)
	}
	return c.measure(s, route, o)
}

func (r *Result) add(key Series, figures []figure) {
	for _, f := range figures {
		key.Metric, key.Unit = f.metric, f.unit
		i := slices.IndexFunc(r.Series, key.SameAs)
		if i < 0 {
			i, r.Series = len(r.Series), append(r.Series, key)
		}
		r.Series[i].Values = append(r.Series[i].Values, math.Round(f.value*1e4)/1e4)
	}
}

// SameFigure reports whether two series measure the same thing, of any contender.
func (s Series) SameFigure(other Series) bool {
	return s.Scenario == other.Scenario && s.Metric == other.Metric && s.Route == other.Route
}

// SameAs reports whether they measure it of the same contender too.
func (s Series) SameAs(other Series) bool {
	return s.SameFigure(other) && s.Contender == other.Contender && s.Mode == other.Mode
}

// dialer opens a connection on which the service's protocol can be spoken.
type dialer func() (net.Conn, error)
