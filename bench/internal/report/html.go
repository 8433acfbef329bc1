package report

import (
	_ "embed" // for the page's template
	"fmt"
	"html/template"
	"io"
	"slices"
	"strings"

	"github.com/kegress/kegress/bench/internal/conformance"
)

//go:embed page.html
var pageSource string

// A chart's geometry, in pixels.
const (
	barLeft   = 125
	barWidth  = 190
	rowHeight = 24
	chartTop  = 44
)

var page = template.Must(template.New("page").Funcs(template.FuncMap{
	"number": number, "method": loadMethod, "figures": figures, "matrix": matrix,
	"height": func(f figure) int { return chartTop + rowHeight*len(f.Rows) + 6 },
	"top":    func(i int) int { return chartTop + rowHeight*i },
	"left":   func() int { return barLeft },
	"ours":   func(name string) bool { return strings.HasPrefix(name, "kegress") },
	"scale": func(f figure, v float64) string {
		longest := 1e-9
		for _, r := range f.Rows {
			longest = max(longest, min(r.Max, 1.5*r.Median)) // one wild round must not squash the bars
		}
		return fmt.Sprintf("%.1f", min(max(0, v), longest)/longest*barWidth)
	},
}).Parse(pageSource))

// WriteHTML prints reports as one page that needs no other file.
func WriteHTML(w io.Writer, reports ...*Report) error {
	var runs []conformance.Run
	for _, r := range reports {
		runs = append(runs, r.Conformance...)
	}
	return page.Execute(w, struct {
		Reports  []*Report
		Runs     []conformance.Run
		Overview overview
		Failures []repeatedFailure
	}{reports, runs, newOverview(reports), foldFailures(reports)})
}

// WriteChart prints the figure with that title as an SVG file.
func WriteChart(w io.Writer, title string, reports ...*Report) error {
	for _, r := range reports {
		if r.Load == nil {
			continue
		}
		for _, f := range figures(r.Load) {
			if f.Title == title {
				return page.ExecuteTemplate(w, "chart", f)
			}
		}
	}
	return fmt.Errorf("no figure has the title %q", title)
}

type matrixGroup struct {
	Name string
	// Passed and Run count, for each run, the cases that passed and that could be judged.
	Passed, Run []int
	Rows        []matrixRow
}

type matrixRow struct {
	conformance.Result
	Cells []conformance.Result // zero where a run lacks the case
}

func matrix(runs []conformance.Run) (groups []*matrixGroup) {
	for column, run := range runs {
		for _, c := range run.Results {
			i := slices.IndexFunc(groups, func(g *matrixGroup) bool { return g.Name == c.Group })
			if i < 0 {
				i, groups = len(groups), append(groups, &matrixGroup{Name: c.Group, Passed: make([]int, len(runs)), Run: make([]int, len(runs))})
			}
			g := groups[i]
			j := slices.IndexFunc(g.Rows, func(r matrixRow) bool { return r.ID == c.ID })
			if j < 0 {
				j, g.Rows = len(g.Rows), append(g.Rows, matrixRow{c, make([]conformance.Result, len(runs))})
			}
			g.Rows[j].Cells[column] = c
			if c.Status == conformance.Passed {
				g.Passed[column]++
			}
			if c.Status == conformance.Passed || c.Status == conformance.Failed {
				g.Run[column]++
			}
		}
	}
	return groups
}
