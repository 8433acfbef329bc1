package report

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/kegress/kegress/bench/internal/conformance"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/load"
)

// printable keeps what a proxy said from driving a terminal.
func printable(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, s)
}

func summary(run conformance.Run) string {
	var parts []string
	for _, status := range conformance.Statuses {
		if n := run.Count(status); n > 0 || status == conformance.Passed || status == conformance.Failed {
			parts = append(parts, fmt.Sprint(n, " ", status))
		}
	}
	return strings.Join(parts, ", ")
}

func summaryWithVersions(run conformance.Run) string {
	return summary(run) + onVersions(run.Konnectivity)
}

// onVersions ends a sentence, with nothing if the report was saved without versions.
func onVersions(v lab.Versions) string {
	if v == (lab.Versions{}) {
		return ""
	}
	return "; on " + v.String()
}

// WriteText prints r. rerun, if set, gives the command that runs one case
// alone; verbose lists the cases that did not fail too.
func (r *Report) WriteText(out io.Writer, rerun func(conformance.Run, conformance.Result) string, verbose bool) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, run := range r.Conformance {
		for _, c := range run.Results {
			switch {
			case c.Status == conformance.Failed || verbose && c.Status == conformance.Differs:
				fmt.Fprintf(w, "%s %s (%s; %s, %s)\n  %s\n  expected: %s\n  observed: %s\n",
					strings.ToUpper(string(c.Status)), c.ID, c.Level, printable(run.Subject), run.Mode, c.Reason, printable(c.Expected), printable(c.Observed))
				if rerun != nil {
					fmt.Fprintf(w, "  rerun:    %s\n", rerun(run, c))
				}
			case verbose:
				fmt.Fprintf(w, "%s\t%s\t%.1f s\t%s\n", c.Status, c.ID, c.Seconds, printable(c.Observed))
			}
		}
	}
	for _, run := range r.Conformance {
		fmt.Fprintf(w, "%s, %s:\t%s\n", printable(run.Subject), run.Mode, printable(summaryWithVersions(run)))
	}
	if r.Load != nil {
		fmt.Fprintf(w, "%s\n%s\n", r.Machine, printable(loadMethod(r.Load)))
		for _, f := range figures(r.Load) {
			fmt.Fprintf(w, "\n%s\n", f.Title)
			for _, row := range f.Rows {
				fmt.Fprintf(w, "  %-16s\t%8s %s\t%s to %s\t%s\n", printable(row.Name), number(row.Median), f.Unit, number(row.Min), number(row.Max), row.Ratio)
			}
		}
		for _, failure := range r.Load.Failures {
			fmt.Fprintln(w, "FAILED", printable(failure))
		}
	}
	return w.Flush()
}

// Compare prints how b differs from a. It reports whether a case fails in b that did not in a.
func Compare(out io.Writer, a, b *Report) (regressed bool, err error) {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if a.Machine != b.Machine {
		fmt.Fprintf(w, "The machines differ: %s, and %s.\n", printable(a.Machine), printable(b.Machine))
	}
	compared := 0
	for _, after := range b.Conformance {
		// The same subject if it is in both; otherwise two proxies are being compared.
		i := slices.IndexFunc(a.Conformance, func(r conformance.Run) bool { return r.Mode == after.Mode && r.Subject == after.Subject })
		if i < 0 {
			i = slices.IndexFunc(a.Conformance, func(r conformance.Run) bool { return r.Mode == after.Mode })
		}
		if i >= 0 {
			compared++
			regressed = compareRuns(w, a.Conformance[i], after) || regressed
		}
	}
	if a.Load != nil && b.Load != nil {
		compared += compareLoads(w, a.Load, b.Load)
	}
	if compared == 0 {
		return false, fmt.Errorf("the two reports have no run or figure in common")
	}
	return regressed, w.Flush()
}

func compareRuns(w io.Writer, before, after conformance.Run) (regressed bool) {
	fmt.Fprintf(w, "%s\n  A %s: %s\n  B %s: %s\n", after.Mode, printable(before.Subject), printable(summaryWithVersions(before)), printable(after.Subject), printable(summaryWithVersions(after)))
	was := map[string]conformance.Status{}
	for _, c := range before.Results {
		was[c.ID] = c.Status
	}
	for _, c := range after.Results {
		if was[c.ID] != c.Status {
			fmt.Fprintf(w, "  %s\t%s → %s\n", printable(c.ID), cmp.Or(was[c.ID], "absent"), c.Status)
			regressed = regressed || c.Status == conformance.Failed
		}
		delete(was, c.ID)
	}
	if len(was) > 0 {
		fmt.Fprintf(w, "  %d cases are in A only\n", len(was))
	}
	return regressed
}

func compareLoads(w io.Writer, a, b *load.Result) (compared int) {
	if loadMethod(a) != loadMethod(b) {
		fmt.Fprintf(w, "The methods differ.\n  A: %s\n  B: %s\n", printable(loadMethod(a)), printable(loadMethod(b)))
	}
	for _, after := range b.Series {
		i := slices.IndexFunc(a.Series, after.SameAs)
		if i < 0 {
			continue
		}
		before, verdict := a.Series[i], "within the spread"
		if rose := slices.Min(after.Values) > slices.Max(before.Values); rose || slices.Max(after.Values) < slices.Min(before.Values) {
			if verdict = "worse"; rose == after.HigherIsBetter() {
				verdict = "better"
			}
		}
		var ratio string
		if compared++; before.Median() != 0 {
			ratio = fmt.Sprintf("%.2f ×", after.Median()/before.Median())
		}
		fmt.Fprintf(w, "%s\t%s\t%s → %s %s\t%s\t%s\n", printable(title(after)), printable(contenderName(after)),
			number(before.Median()), number(after.Median()), after.Unit, ratio, verdict)
	}
	if lone := len(a.Series) + len(b.Series) - 2*compared; lone > 0 {
		fmt.Fprintf(w, "%d figures are in one report only.\n", lone)
	}
	return compared
}

type junitSuite struct {
	Name       string           `xml:"name,attr"`
	Tests      int              `xml:"tests,attr"`
	Failures   int              `xml:"failures,attr"`
	Skipped    int              `xml:"skipped,attr"`
	Properties *junitProperties `xml:"properties"`
	Cases      []junitCase      `xml:"testcase"`
}

type junitProperties struct {
	List []junitProperty `xml:"property"`
}

type junitProperty struct {
	Name  string `xml:"name,attr"`
	Value string `xml:"value,attr"`
}

type junitCase struct {
	Name    string     `xml:"name,attr"`
	Class   string     `xml:"classname,attr"`
	Time    float64    `xml:"time,attr"`
	Failure *junitNote `xml:"failure"`
	Skipped *junitNote `xml:"skipped"`
}

type junitNote struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

// WriteJUnit prints the conformance results. What neither passed nor failed is skipped.
func (r *Report) WriteJUnit(w io.Writer) error {
	var document struct {
		XMLName xml.Name     `xml:"testsuites"`
		Suites  []junitSuite `xml:"testsuite"`
	}
	for _, run := range r.Conformance {
		suite := junitSuite{Name: run.Subject + " " + run.Mode, Tests: len(run.Results), Failures: run.Count(conformance.Failed)}
		if v := run.Konnectivity; v != (lab.Versions{}) {
			suite.Properties = &junitProperties{[]junitProperty{{"konnectivity-server", v.Server}, {"konnectivity-agent", v.Agent}}}
		}
		for _, c := range run.Results {
			jc := junitCase{Name: c.ID, Class: run.Subject + "." + run.Mode + "." + c.Group, Time: c.Seconds}
			if c.Status == conformance.Failed {
				jc.Failure = &junitNote{c.Reason, "expected: " + c.Expected + "\nobserved: " + c.Observed}
			} else if c.Status != conformance.Passed {
				jc.Skipped = &junitNote{Message: string(c.Status) + ": " + c.Observed}
				suite.Skipped++
			}
			suite.Cases = append(suite.Cases, jc)
		}
		document.Suites = append(document.Suites, suite)
	}
	text, err := xml.MarshalIndent(document, "", " ")
	if err == nil {
		_, err = fmt.Fprintf(w, "%s%s\n", xml.Header, text)
	}
	return err
}
