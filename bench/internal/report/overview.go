package report

import (
	"cmp"
	"slices"

	"github.com/kegress/kegress/bench/internal/conformance"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/load"
)

// headline is a figure that the page's first table shows.
type headline struct {
	Title, Unit      string
	Route            lab.Way
	scenario, metric string
}

var headlines = []headline{
	{Title: "First byte, p50", scenario: "sparse", metric: "first byte p50"},
	{Title: "New connections", scenario: "connections", metric: "connections"},
	{Title: "Requests", scenario: "requests", metric: "requests"},
	{Title: "Download", scenario: "download", metric: "throughput"},
	{Title: "Upload", scenario: "upload", metric: "throughput"},
	{Title: "Memory per connection", scenario: "idle", metric: "memory per connection"},
	{Title: "Resident memory", scenario: "footprint", metric: "resident memory"},
}

func (h headline) matches(s load.Series) bool {
	return s.Scenario == h.scenario && s.Metric == h.metric && s.Route == h.Route
}

// overview is that table: a row for each contender, mode and Konnectivity.
type overview struct {
	Headlines []headline
	Rows      []*overviewRow
}

type overviewRow struct {
	Name, Mode   string
	Konnectivity lab.Versions
	// Cases is nil without a conformance run. Figures has a median, or "", for each headline.
	Cases   *caseCounts
	Figures []string
}

type caseCounts struct{ Passed, Failed, Differs, NotRun int }

func newOverview(reports []*Report) overview {
	o := overview{Headlines: measuredHeadlines(reports)}
	for _, r := range reports {
		for _, run := range r.Conformance {
			row := o.row(run.Subject, run.Mode, run.Konnectivity, func(row *overviewRow) bool { return row.Cases == nil })
			row.Cases = &caseCounts{
				run.Count(conformance.Passed), run.Count(conformance.Failed), run.Count(conformance.Differs),
				run.Count(conformance.Unsupported) + run.Count(conformance.Skipped),
			}
		}
		if r.Load == nil {
			continue
		}
		for _, s := range r.Load.Series {
			i := slices.IndexFunc(o.Headlines, func(h headline) bool { return h.matches(s) })
			row := o.row(s.Contender, s.Mode, r.Load.Konnectivity, func(row *overviewRow) bool { return i < 0 || row.Figures[i] == "" })
			if i >= 0 {
				row.Figures[i] = number(s.Median())
			}
		}
	}
	return o
}

// row finds a contender's row that has room, or adds one, so that a second run does not hide the first.
func (o *overview) row(name, mode string, versions lab.Versions, hasRoom func(*overviewRow) bool) *overviewRow {
	for _, row := range o.Rows {
		if row.Name == name && row.Mode == mode && row.Konnectivity == versions && hasRoom(row) {
			return row
		}
	}
	row := &overviewRow{Name: name, Mode: mode, Konnectivity: versions, Figures: make([]string, len(o.Headlines))}
	o.Rows = append(o.Rows, row)
	return row
}

// measuredHeadlines gives each its unit and one route: the first of load.Routes that was measured.
func measuredHeadlines(reports []*Report) (measured []headline) {
	var all []load.Series
	for _, r := range reports {
		all = append(all, cmp.Or(r.Load, new(load.Result)).Series...)
	}
	for _, h := range headlines {
		for _, h.Route = range load.Routes {
			if i := slices.IndexFunc(all, h.matches); i >= 0 {
				h.Unit = all[i].Unit
				measured = append(measured, h)
				break
			}
		}
	}
	return measured
}
