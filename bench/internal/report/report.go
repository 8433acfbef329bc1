// Package report saves, reads, compares and presents results.
package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/kegress/kegress/bench/internal/conformance"
	"github.com/kegress/kegress/bench/internal/load"
	"github.com/kegress/kegress/internal/base/version"
)

// Version is the JSON format's. Fields may be added without changing it; any
// other change needs a new version and a migration in Read.
const Version = 1

// Report is what a run saves.
type Report struct {
	Version     int               `json:"version"`
	Tool        string            `json:"tool"`
	Started     time.Time         `json:"started"`
	Machine     string            `json:"machine"`
	Conformance []conformance.Run `json:"conformance,omitempty"`
	Load        *load.Result      `json:"load,omitempty"`
}

// New starts a report of this machine.
func New() *Report {
	machine := fmt.Sprintf("%s/%s, %d cores", runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	info, _ := os.ReadFile("/proc/cpuinfo")
	for line := range strings.Lines(string(info)) {
		if key, model, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == "model name" {
			machine += " (" + strings.TrimSpace(model) + ")"
			break
		}
	}
	return &Report{Version: Version, Tool: "kegress-bench " + version.String() + ", " + runtime.Version(), Started: time.Now().UTC().Truncate(time.Second), Machine: machine}
}

// Read opens a saved report.
func Read(path string) (*Report, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	r := new(Report)
	err = json.Unmarshal([]byte(strings.TrimPrefix(string(data), "\ufeff")), r)
	switch {
	case r.Version > Version:
		err = fmt.Errorf("its format is version %d, and this kegress-bench reads up to %d", r.Version, Version)
	case err != nil:
	case r.Version < 1:
		err = errors.New(`it has no "version", so it is no kegress-bench report`)
	case r.Load != nil && slices.ContainsFunc(r.Load.Series, func(s load.Series) bool { return len(s.Values) == 0 }):
		err = errors.New("a series has no values")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return r, nil
}

// WriteJSON saves r.
func (r *Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", " ")
	return encoder.Encode(r)
}

// Failed reports whether a case or a measurement failed.
func (r *Report) Failed() bool {
	return r.Load != nil && len(r.Load.Failures) > 0 ||
		slices.ContainsFunc(r.Conformance, func(run conformance.Run) bool { return run.Count(conformance.Failed) > 0 })
}

// figure is one measurement across the contenders.
type figure struct {
	Title, Unit    string
	HigherIsBetter bool
	Rows           []row
}

type row struct {
	Name             string
	Median, Min, Max float64
	// Ratio is to the figure's reference: bare, or else plain. It is "" without one.
	Ratio string
}

func contenderName(s load.Series) string {
	if s.Mode != "http-connect" {
		return s.Contender + " (" + s.Mode + ")"
	}
	return s.Contender
}

func title(s load.Series) string { return fmt.Sprintf("%s, %s: %s", s.Scenario, s.Route, s.Metric) }

func figures(result *load.Result) (all []figure) {
	for i, first := range result.Series {
		if slices.IndexFunc(result.Series, first.SameFigure) != i {
			continue
		}
		group := slices.DeleteFunc(slices.Clone(result.Series), func(s load.Series) bool { return !first.SameFigure(s) })
		reference := slices.IndexFunc(group, func(s load.Series) bool { return s.Contender == load.Bare })
		if reference < 0 {
			reference = slices.IndexFunc(group, func(s load.Series) bool { return s.Contender == "plain" })
		}
		f := figure{Title: title(first), Unit: first.Unit, HigherIsBetter: first.HigherIsBetter()}
		for j, s := range group {
			r := row{Name: contenderName(s), Median: s.Median(), Min: slices.Min(s.Values), Max: slices.Max(s.Values)}
			if reference >= 0 && j != reference && group[reference].Median() > 0 {
				r.Ratio = fmt.Sprintf("%.2f × %s", r.Median/group[reference].Median(), group[reference].Contender)
			}
			f.Rows = append(f.Rows, r)
		}
		all = append(all, f)
	}
	return all
}

// number keeps three digits, and all those before the point.
func number(v float64) string {
	if v >= 100 || v <= -100 {
		return fmt.Sprintf("%.0f", v)
	}
	return fmt.Sprintf("%.3g", v)
}

func loadMethod(l *load.Result) string {
	return fmt.Sprintf("Medians of %d alternating rounds of %g s, with the range; %d clients, %d a second in \"rate\", %d connections in \"idle\", %g ms added between server and agent%s.",
		l.Rounds, l.Seconds, l.Clients, l.Rate, l.Idle, l.RTTMillis, onVersions(l.Konnectivity))
}
